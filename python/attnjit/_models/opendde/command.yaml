programs: []
jobs: {options: []}
preset: {default: opendde}
