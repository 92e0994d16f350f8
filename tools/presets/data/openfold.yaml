description: OpenFold and AlphaFold2, monomer and multimer
token_rule: residues
dtypes: [fp32, bf16]
calls:
  - {name: triangle, heads: 4, head_dim: 32}
  - {name: template triangle, heads: 4, head_dim: 16}
  - {name: MSA row, heads: 8, head_dim: 32}
  - {name: extra-MSA row, heads: 8, head_dim: 8}
  # The usual depths. The generic kernels serve other ones.
  - {name: MSA column, heads: 8, head_dim: 32, queries: 512, keys: 512, bias: none}
  - {name: multimer MSA column, heads: 8, head_dim: 32, queries: 508, keys: 508, bias: none}
  - {name: template pointwise, heads: 4, head_dim: 16, queries: 1, keys: 4, bias: none}
