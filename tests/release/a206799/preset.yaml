description: Every field that a preset has
token_rule: boltz2
dtypes: [fp16, fp32]
lengths: [76, 128..192:64]
calls:
  - {name: plain, heads: 4, head_dim: 32}
  - {name: kept, heads: 16, head_dim: 20, queries: tokens, dtype: bf16, bias: per-row, mask: key}
  - {heads: 2, head_dim: 64, queries: 32, keys: 9, bias: shared, bias_dtype: fp32, mask: pair}
  - {heads: 8, head_dim: 16, queries: any, keys: any, bias: none}
