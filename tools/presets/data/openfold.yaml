description: OpenFold and AlphaFold2, monomer and multimer
token_rule: residues
dtypes: [fp32, bf16]
calls:
  - {name: triangle, heads: 4, head_dim: 32}
  - {name: template triangle, heads: 4, head_dim: 16}
  - {name: MSA row, heads: 8, head_dim: 32,
     bench: {name: msa-row, rows: 512}}
  - {name: extra-MSA row, heads: 8, head_dim: 8,
     bench: {name: extra-msa, rows: 1024}}
  # The usual depths. The generic kernels serve other ones.
  - {name: MSA column, heads: 8, head_dim: 32, queries: 512, keys: 512, bias: none,
     bench: {name: msa-column, rows: tokens}}
  - {name: multimer MSA column, heads: 8, head_dim: 32, queries: 508, keys: 508, bias: none}
  - {name: template pointwise, heads: 4, head_dim: 16, queries: 1, keys: 4, bias: none,
     bench: {name: template-pointwise, samples: tokens, rows: tokens, mask: shared}}
