programs: []
jobs: {options: []} # a design's lengths are drawn as it runs
preset: {default: alphafold2}
backward: true
