programs: [run_openfold, run_openfold.py, openfold3.run_openfold]
jobs: {options: [--query-json, --query_json]}
preset: {default: openfold3}
dtype:
  options: [--runner-yaml, --runner_yaml]
  in_that_file: [pl_trainer_args, precision]
  values: {bf16*: bf16, 16*: fp16} # Lightning's names, such as bf16-mixed
  default: fp32
# Only `predict` turns TF32 on unasked. A script of the user's own may do either.
tf32: {options: [--use_tf32], unasked_in: predict}
