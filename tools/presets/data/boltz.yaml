description: Boltz-2. For Boltz-1, add --token-rule boltz1 --dtype fp32
token_rule: boltz2
dtypes: [bf16]
calls:
  - {operation: trimul, channels: 128, hidden: 128}
  - {name: template trimul, operation: trimul, channels: 64, hidden: 64}
  - {name: triangle, heads: 4, head_dim: 32}
  # Boltz turns autocast off for these, and repeats their bias for each sample.
  - {name: single, heads: 16, head_dim: 24, dtype: fp32, bias: per-row}
  - {name: diffusion, heads: 16, head_dim: 48, dtype: fp32, bias: per-row}
  - {name: atom-local, heads: 4, head_dim: 32, queries: 32, keys: 128, dtype: fp32, bias: per-row}
