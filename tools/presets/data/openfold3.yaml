description: OpenFold3 0.5, as attnjit.patch() runs it
token_rule: openfold3
dtypes: [fp32, bf16] # its inference, and bf16-mixed
precisions: [tf32, full] # its inference; its training, and GPUs with no TF32
calls:
  - {name: triangle, heads: 4, head_dim: 32,
     bench: {name: triangle, rows: tokens}}
  - {name: template triangle, heads: 4, head_dim: 16,
     bench: {name: template, samples: 4, rows: tokens}}
  # The model asks for fp32 in these, under autocast too.
  - {name: confidence triangle, heads: 4, head_dim: 32, dtype: fp32,
     bench: {name: confidence, samples: 5, rows: tokens}}
  - {name: single, heads: 16, head_dim: 24, dtype: fp32, bias: per-row,
     bench: {name: single}}
  - {name: diffusion, heads: 16, head_dim: 48, dtype: fp32,
     bench: {name: diffusion, rows: 5, mask: shared}}
  - {name: atom-local, heads: 4, head_dim: 32, queries: 32, keys: 128, dtype: fp32, mask: pair,
     bench: {name: atom-local, samples: 5, rows: tokens/4}}
