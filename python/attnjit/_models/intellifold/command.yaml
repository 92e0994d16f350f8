programs: []
jobs: {options: []}
preset: {default: intellifold}
