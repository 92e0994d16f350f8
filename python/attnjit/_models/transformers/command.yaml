programs: []
jobs: {options: []}
preset: {default: esmfold}
