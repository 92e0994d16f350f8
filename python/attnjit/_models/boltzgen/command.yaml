programs: []
jobs: {options: []}
preset: {default: boltzgen}
