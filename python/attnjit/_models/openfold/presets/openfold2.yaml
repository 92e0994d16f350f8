description: OpenFold 2's Evoformer with fused pair layers
token_rule: residues
dtypes: [fp32]
calls:
  - {operation: triangle_attention, channels: 128, heads: 4, head_dim: 32, offsets: true}
  - {operation: trimul, channels: 128, hidden: 128, offsets: true}
  - {operation: transition, channels: 128, hidden: 512, offsets: true, relu: true}
  - {name: MSA row, heads: 8, head_dim: 32}
  - {name: extra-MSA row, heads: 8, head_dim: 8}
  - {name: MSA column, heads: 8, head_dim: 32, queries: any, bias: none}
