description: AlphaFold3
token_rule: alphafold3
buckets: alphafold3
dtypes: [bf16]
precisions: [tf32]
calls:
  - {operation: triangle_attention, channels: 128, heads: 4, head_dim: 32}
  - {operation: trimul, channels: 128, hidden: 128}
  - {operation: transition, channels: 128, hidden: 512}
  - {name: template, operation: triangle_attention, channels: 64, heads: 4, head_dim: 16}
  - {name: template, operation: trimul, channels: 64, hidden: 64}
  - {name: template, operation: transition, channels: 64, hidden: 128}
  - {name: MSA, operation: transition, channels: 64, hidden: 256}
  - {operation: outer_product_mean, channels: 64, hidden: 32, out_channels: 128}
  - {operation: pair_weighted_average, channels: 64, heads: 8, head_dim: 8, z_channels: 128}
  - {operation: single_block, channels: 384, heads: 16, hidden: 1536, z_channels: 128}
  - {operation: pair_bias, channels: 128, only_fp32: true}
  - {operation: diffusion_transformer, channels: 768, conditioning_channels: 384, hidden: 1536,
     heads: 16, only_fp32: true}
  - {operation: atom_transformer, channels: 128, conditioning_channels: 128, hidden: 256, heads: 4,
     key_norm: 1, only_fp32: true}
