programs: [colabfold_batch, colabfold.batch]
jobs:
  # Its input has no option, and may stand anywhere among them, but before the results.
  first_path: true
  other_paths: [--data, --custom-template-path, --custom-template-cache-path, --initial-guess,
                --local-pdb-path, --pdb-hit-file]
preset: {default: alphafold2}
# The multimer model gets no padding.
buckets: {options: [--recompile-padding], prefix: "colabfold:", default: "10", also: "colabfold:0"}
