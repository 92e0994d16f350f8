description: Protenix's base and mini models
token_rule: protenix
dtypes: [bf16]
precisions: [tf32, full] # its inference; its training, and inference with TF32 off
calls:
  - {operation: triangle_attention, channels: 128, heads: 4, head_dim: 32}
  - {operation: trimul, channels: 128, hidden: 128}
  - {operation: transition, channels: 128, hidden: 512}
  - {name: template, operation: triangle_attention, channels: 64, heads: 4, head_dim: 32}
  - {name: template, operation: trimul, channels: 64, hidden: 128}
  - {name: template, operation: transition, channels: 64, hidden: 128}
  - {name: MSA, operation: transition, channels: 64, hidden: 256}
  - {operation: pair_bias, channels: 128}
  - {operation: outer_product_mean, channels: 64, hidden: 32, out_channels: 128}
  - {operation: pair_weighted_average, channels: 64, heads: 8, head_dim: 8, z_channels: 128}
  - {operation: single_block, channels: 384, heads: 16, hidden: 1536, z_channels: 128}
  - {operation: single_block, channels: 384, heads: 16, hidden: 1536, z_channels: 128,
     name: confidence, only_fp32: true}
  - {name: triangle, heads: 4, head_dim: 32, unfused: true}
  - {name: single, heads: 16, head_dim: 24, bias: per-row}
  - {name: input atoms, heads: 4, head_dim: 32, queries: 32, keys: 128, bias: per-row}
  # Protenix turns autocast off for diffusion and confidence.
  - {name: conditioning, operation: transition, channels: 128, hidden: 256, dtype: fp32}
  - {name: diffusion, heads: 16, head_dim: 48, dtype: fp32, unfused: true}
  - {name: atom-local, heads: 4, head_dim: 32, queries: any, dtype: fp32}
  - {name: confidence, operation: triangle_attention, channels: 128, heads: 4, head_dim: 32,
     dtype: fp32}
  - {name: confidence, operation: trimul, channels: 128, hidden: 128, dtype: fp32}
  - {name: confidence, operation: transition, channels: 128, hidden: 512, dtype: fp32}
  - {name: confidence triangle, heads: 4, head_dim: 32, dtype: fp32, unfused: true}
  - {name: confidence single, heads: 16, head_dim: 24, dtype: fp32, bias: per-row}
  # To save memory it leaves autocast on for longer jobs: above 2560 tokens for confidence, which
  # then makes the trunk's calls, and above 3840 for diffusion too.
  - {name: conditioning, operation: transition, channels: 128, hidden: 256, above: 3840}
  - {name: diffusion, heads: 16, head_dim: 48, unfused: true}
  - {name: atom-local, heads: 4, head_dim: 32, queries: 32, keys: 128, above: 3840}
  # For attnjit.torch.cuequivariance in place of the patch. Protenix gives it an fp32 bias.
  - {name: triangle, heads: 4, head_dim: 32, bias_dtype: fp32, unfused: true}
  - {name: v2 triangle, heads: 8, head_dim: 32, bias_dtype: fp32, unfused: true,
     bench: {name: triangle-8-heads, rows: tokens}}
  - {name: v2 template triangle, heads: 2, head_dim: 32, bias_dtype: fp32, unfused: true}
  # The fused denoiser.
  - {operation: diffusion_transformer, channels: 768, conditioning_channels: 384, hidden: 1536,
     heads: 16, only_fp32: true}
  - {operation: atom_transformer, channels: 128, conditioning_channels: 128, hidden: 256, heads: 4,
     key_norm: 2, only_fp32: true}
  - {operation: token_mean, channels: 768, only_fp32: true}
  - {operation: token_spread, channels: 128, only_fp32: true}
  - {operation: pair_bias, channels: 128, only_fp32: true}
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
