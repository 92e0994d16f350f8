description: AMD's TinyOpenFold tutorial, at its two problem sizes
token_rule: residues
dtypes: [fp32]
lengths: [64, 128]
calls:
  - {name: triangle, heads: 4, head_dim: 32, bias: none}
  - {name: MSA row, heads: 4, head_dim: 16}
  - {name: MSA column, heads: 4, head_dim: 16, queries: 16, keys: 16, bias: none}
  - {name: deeper MSA column, heads: 4, head_dim: 16, queries: 32, keys: 32, bias: none}
