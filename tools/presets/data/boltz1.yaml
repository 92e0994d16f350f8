description: Boltz-1, which runs in full fp32 and so has no fused layers
token_rule: boltz1
dtypes: [fp32]
calls:
  - {name: triangle, heads: 4, head_dim: 32}
  - {name: single, heads: 16, head_dim: 24, bias: per-row}
  - {name: diffusion, heads: 16, head_dim: 48, bias: per-row}
  - {name: atom-local, heads: 4, head_dim: 32, queries: 32, keys: 128, bias: per-row}
