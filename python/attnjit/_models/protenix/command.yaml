programs: [protenix, runner.inference]
jobs: {options: [-i, --input, --input_json_path]}
preset: {options: [-n, --model_name], values: {protenix-v2: protenix-v2}, default: protenix}
dtype: {options: [-d, --dtype], values: {fp32: fp32, fp16: fp16}}
tf32: {options: [--enable_tf32]}
