description: Protenix and Protenix-v2
token_rule: protenix
dtypes: [bf16]
precisions: [tf32, full] # its inference; its training, and GPUs with no TF32
calls:
  - {operation: trimul, channels: 128, hidden: 128}
  - {name: v2 trimul, operation: trimul, channels: 256, hidden: 256}
  - {name: v2 template trimul, operation: trimul, channels: 64, hidden: 64}
  - {name: confidence trimul, operation: trimul, channels: 128, hidden: 128, dtype: fp32}
  # Protenix casts the bias to fp32 for the cuEquivariance function that attnjit replaces.
  - {name: triangle, heads: 4, head_dim: 32, bias_dtype: fp32}
  - {name: v2 triangle, heads: 8, head_dim: 32, bias_dtype: fp32,
     bench: {name: triangle-8-heads, rows: tokens}}
  - {name: v2 template triangle, heads: 2, head_dim: 32, bias_dtype: fp32}
  # Protenix computes the scores of these in fp32.
  - {name: confidence triangle, heads: 4, head_dim: 32, dtype: fp32}
  - {name: single, heads: 16, head_dim: 24, dtype: fp32, bias: per-row}
  - {name: diffusion, heads: 16, head_dim: 48, dtype: fp32}
  - {name: atom-local, heads: 4, head_dim: 32, queries: 32, keys: 128, dtype: fp32, mask: pair}
