description: Boltz-2
token_rule: boltz2
dtypes: [bf16]
calls:
  # Under autocast, Boltz still keeps its pair and MSA tensors in fp32.
  - {operation: triangle_attention, channels: 128, heads: 4, head_dim: 32,
     dtype: fp32, precision: tf32}
  - {operation: trimul, channels: 128, hidden: 128, dtype: fp32, precision: tf32}
  - {operation: transition, channels: 128, hidden: 512, dtype: fp32, precision: tf32}
  - {name: template, operation: triangle_attention, channels: 64, heads: 4, head_dim: 32,
     dtype: fp32, precision: tf32}
  - {name: template, operation: trimul, channels: 64, hidden: 64, dtype: fp32, precision: tf32}
  - {name: template and MSA, operation: transition, channels: 64, hidden: 256,
     dtype: fp32, precision: tf32}
  - {operation: pair_bias, channels: 128, dtype: fp32}
  - {operation: outer_product_mean, channels: 64, hidden: 32, out_channels: 128,
     dtype: fp32, precision: tf32}
  - {operation: pair_weighted_average, channels: 64, heads: 8, head_dim: 32, z_channels: 128,
     dtype: fp32, precision: tf32}
  - {operation: single_block, channels: 384, heads: 16, hidden: 1536, z_channels: 128,
     only_fp32: true}
  - {name: conditioning, operation: transition, channels: 128, hidden: 256}
  - {name: conditioning, operation: pair_bias, channels: 128}
  - {name: triangle, heads: 4, head_dim: 32, unfused: true}
  # Boltz turns autocast off for these. It seldom has enough samples for a kernel that shares the
  # bias, so those are generic.
  - {name: single, heads: 16, head_dim: 24, dtype: fp32, bias: per-row}
  - {name: diffusion, heads: 16, head_dim: 48, dtype: fp32, bias: per-row}
  - {name: atom-local, heads: 4, head_dim: 32, queries: 32, keys: 128, dtype: fp32, bias: per-row}
  - {name: many samples, heads: 16, head_dim: 48, queries: any, dtype: fp32}
  - {name: many samples, heads: 4, head_dim: 32, queries: any, dtype: fp32}
  # The affinity heads run with autocast off, on a crop whose length follows from the structure.
  - {name: affinity, operation: triangle_attention, channels: 128, heads: 4, head_dim: 32,
     tokens: any, dtype: fp32}
  - {name: affinity, operation: trimul, channels: 128, hidden: 128, dtype: fp32}
  - {name: affinity, operation: transition, channels: 128, hidden: 512, dtype: fp32}
  - {name: affinity conditioning, operation: transition, channels: 128, hidden: 256, dtype: fp32}
  # The fused denoiser.
  - {operation: diffusion_transformer, channels: 768, conditioning_channels: 768, hidden: 1536,
     heads: 16, second_up: true, only_fp32: true}
  - {operation: atom_transformer, channels: 128, conditioning_channels: 128, hidden: 256, heads: 4,
     second_up: true, only_fp32: true}
  - {operation: token_mean, channels: 768, only_fp32: true}
  - {operation: token_spread, channels: 128, only_fp32: true}
  - {operation: gemm, k: 256, n: 768, norm: true, norm_weight_dtype: fp32, norm_bias_dtype: fp32,
     residual_dtype: fp32, only_fp32: true}
  - {operation: gemm, k: 768, n: 1536, norm: true, norm_weight_dtype: fp32, norm_bias_dtype: fp32,
     b_gate_dtype: fp32, only_fp32: true}
  - {operation: gemm, k: 1536, n: 768, residual_dtype: fp32, only_fp32: true}
  - {operation: gemm, k: 768, n: 768, norm: true, norm_weight_dtype: fp32, norm_bias_dtype: fp32,
     only_fp32: true}
  - {operation: gemm, k: 3, n: 128, residual_dtype: fp32, a_layout: 2, b_layout: 2, only_fp32: true}
  - {operation: gemm, k: 128, n: 768, relu: true, only_fp32: true}
  - {operation: gemm, k: 768, n: 128, norm: true, norm_weight_dtype: fp32, norm_bias_dtype: fp32,
     only_fp32: true}
  - {operation: gemm, k: 128, n: 3, norm: true, norm_weight_dtype: fp32, norm_bias_dtype: fp32,
     strided_out: true, only_fp32: true}
