programs: []
jobs: {options: []}
preset: {default: openfold2}
