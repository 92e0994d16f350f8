programs: [run_alphafold.py]
jobs: {options: [--json_path, -json_path, --input_dir, -input_dir]}
preset: {default: alphafold3}
buckets: {options: [--buckets, -buckets], default: alphafold3}
