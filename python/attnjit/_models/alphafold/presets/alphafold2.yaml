description: AlphaFold2 in JAX, as ColabFold and BindCraft run it
token_rule: residues
buckets: colabfold
dtypes: [bf16]
calls:
  - {operation: triangle_attention, channels: 128, heads: 4, head_dim: 32}
  - {operation: trimul, channels: 128, hidden: 128}
  - {operation: transition, channels: 128, hidden: 512}
  - {name: triangle, heads: 4, head_dim: 32, unfused: true}
  # The MSA. Generic kernels serve other depths.
  - {name: MSA row, heads: 8, head_dim: 32}
  - {name: MSA column, heads: 8, head_dim: 32, queries: 512, keys: 512, bias: none}
  - {name: multimer MSA column, heads: 8, head_dim: 32, queries: 508, keys: 508, bias: none}
  - {operation: transition, channels: 256, hidden: 1024}
  - {name: extra-MSA row, heads: 8, head_dim: 8}
  - {operation: transition, channels: 64, hidden: 256}
  # The templates.
  - {operation: triangle_attention, channels: 64, heads: 4, head_dim: 16}
  - {operation: trimul, channels: 64, hidden: 64}
  - {operation: transition, channels: 64, hidden: 128}
  - {name: template triangle, heads: 4, head_dim: 16, unfused: true}
