description: BoltzGen, which keeps its pair tensor in fp32
dtypes: [bf16]
calls:
  - {operation: triangle_attention, channels: 128, heads: 4, head_dim: 32, dtype: fp32,
     precision: tf32}
  - {operation: trimul, channels: 128, hidden: 128, dtype: fp32, precision: tf32}
  - {operation: transition, channels: 128, hidden: 512, dtype: fp32, precision: tf32}
  - {name: template, operation: triangle_attention, channels: 64, heads: 4, head_dim: 32,
     dtype: fp32, precision: tf32}
  - {name: template, operation: trimul, channels: 64, hidden: 64, dtype: fp32, precision: tf32}
  - {name: template, operation: transition, channels: 64, hidden: 256, dtype: fp32, precision: tf32}
  - {operation: pair_bias, channels: 128, dtype: fp32}
  - {operation: outer_product_mean, channels: 64, hidden: 32, out_channels: 128, dtype: fp32,
     precision: tf32}
  - {operation: pair_weighted_average, channels: 64, heads: 8, head_dim: 32, z_channels: 128,
     dtype: fp32, precision: tf32}
  - {name: single, heads: 16, head_dim: 24, dtype: fp32, bias: per-row}
  - {name: diffusion, heads: 16, head_dim: 48, dtype: fp32, bias: per-row}
  - {name: atom-local, heads: 4, head_dim: 32, queries: 32, keys: 128, dtype: fp32, bias: per-row}
