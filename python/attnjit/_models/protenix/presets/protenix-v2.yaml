description: Protenix-v2
token_rule: protenix
dtypes: [bf16]
precisions: [tf32, full] # its inference; its training, and inference with TF32 off
calls:
  - {operation: triangle_attention, channels: 256, heads: 8, head_dim: 32}
  - {operation: trimul, channels: 256, hidden: 256}
  - {operation: transition, channels: 256, hidden: 1024}
  - {name: template, operation: triangle_attention, channels: 64, heads: 2, head_dim: 32}
  - {name: template, operation: trimul, channels: 64, hidden: 64}
  - {name: template, operation: transition, channels: 64, hidden: 128}
  - {name: MSA, operation: transition, channels: 128, hidden: 512}
  - {operation: pair_bias, channels: 256}
  - {operation: outer_product_mean, channels: 128, hidden: 32, out_channels: 256}
  - {operation: pair_weighted_average, channels: 128, heads: 8, head_dim: 8, z_channels: 256}
  - {operation: single_block, channels: 384, heads: 16, hidden: 1536, z_channels: 256}
  - {name: triangle, heads: 8, head_dim: 32, unfused: true}
  - {name: template triangle, heads: 2, head_dim: 32, unfused: true}
  - {name: single, heads: 16, head_dim: 24, bias: per-row}
  - {name: input atoms, heads: 4, head_dim: 32, queries: 32, keys: 128, bias: per-row}
  # Protenix turns autocast off for diffusion.
  - {name: conditioning, operation: transition, channels: 256, hidden: 512, dtype: fp32}
  - {name: diffusion, heads: 16, head_dim: 48, dtype: fp32, unfused: true}
  - {name: atom-local, heads: 4, head_dim: 32, queries: any, dtype: fp32}
  # The fused denoiser.
  - {operation: diffusion_transformer, channels: 768, conditioning_channels: 384, hidden: 1536,
     heads: 16, only_fp32: true}
  - {operation: atom_transformer, channels: 128, conditioning_channels: 128, hidden: 256, heads: 4,
     key_norm: 2, only_fp32: true}
  - {operation: token_mean, channels: 768, only_fp32: true}
  - {operation: token_spread, channels: 128, only_fp32: true}
  - {operation: pair_bias, channels: 256, only_fp32: true}
  - {operation: gemm, k: 256, n: 384, norm: true, norm_weight_dtype: fp32, residual_dtype: fp32,
     only_fp32: true}
  - {operation: gemm, k: 384, n: 768, norm: true, norm_weight_dtype: fp32, norm_bias_dtype: fp32,
     b_gate_dtype: fp32, only_fp32: true}
  - {operation: gemm, k: 768, n: 384, residual_dtype: fp32, only_fp32: true}
  - {operation: gemm, k: 384, n: 768, norm: true, norm_weight_dtype: fp32, only_fp32: true}
  - {operation: gemm, k: 3, n: 128, residual_dtype: fp32, a_layout: 2, b_layout: 2, only_fp32: true}
  - {operation: gemm, k: 128, n: 768, relu: true, only_fp32: true}
  - {operation: gemm, k: 768, n: 128, norm: true, norm_weight_dtype: fp32, only_fp32: true}
  - {operation: gemm, k: 128, n: 3, norm: true, norm_weight_dtype: fp32, strided_out: true,
     only_fp32: true}
