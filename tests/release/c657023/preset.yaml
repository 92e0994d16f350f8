description: Every field and operation that this release added to presets
dtypes: [bf16]
precisions: [tf32]
lengths: [76]
buckets: [64, 128]
calls:
  - {heads: 4, head_dim: 32, above: 1000}
  - {operation: pair_bias, channels: 128, only_fp32: true}
  - {operation: outer_product_mean, channels: 64, hidden: 32, out_channels: 128}
  - {operation: pair_weighted_average, channels: 64, heads: 8, head_dim: 8, z_channels: 128}
  - {operation: single_block, channels: 384, heads: 16, hidden: 1536, z_channels: 128}
  - {operation: gemm, k: 256, n: 384, norm: true, residual_dtype: fp32, only_fp32: true}
  - {operation: diffusion_transformer, channels: 768, conditioning_channels: 384, hidden: 1536,
     heads: 16, only_fp32: true}
  - {operation: atom_transformer, channels: 128, conditioning_channels: 128, hidden: 256, heads: 4,
     key_norm: 1, only_fp32: true}
  - {operation: token_mean, channels: 768, only_fp32: true}
  - {operation: token_spread, channels: 128, only_fp32: true}
