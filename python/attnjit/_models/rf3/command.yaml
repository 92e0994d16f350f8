programs: []
jobs: {options: []}
preset: {default: rf3}
