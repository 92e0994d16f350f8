programs: [boltz, boltz.main]
jobs:
  # Its input has no option, and may stand anywhere among them.
  after: predict
  other_paths: [--out_dir, --cache, --checkpoint, --affinity_checkpoint]
preset: {options: [--model], values: {boltz1: boltz1}, default: boltz}
