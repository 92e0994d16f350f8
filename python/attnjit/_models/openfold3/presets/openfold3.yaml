description: OpenFold3 0.5
token_rule: openfold3
dtypes: [fp32, bf16] # its inference, and bf16-mixed
precisions: [tf32, full] # its inference; its training, and inference with TF32 off
calls:
  # The fused layers of inference: the trunk's, the template stack's and diffusion's transition.
  - {operation: triangle_attention, channels: 128, heads: 4, head_dim: 32,
     bench: {name: triangle-attention}}
  - {operation: trimul, channels: 128, hidden: 128, bench: {name: trimul}}
  - {operation: transition, channels: 128, hidden: 512, bench: {name: transition}}
  - {operation: triangle_attention, channels: 64, heads: 4, head_dim: 16}
  - {operation: trimul, channels: 64, hidden: 64}
  - {operation: transition, channels: 64, hidden: 128}
  - {name: MSA transition, operation: transition, channels: 64, hidden: 256}
  - {operation: pair_bias, channels: 128}
  - {operation: outer_product_mean, channels: 64, hidden: 32, out_channels: 128}
  - {operation: pair_weighted_average, channels: 64, heads: 8, head_dim: 8, z_channels: 128}
  - {operation: single_block, channels: 384, heads: 16, hidden: 1536, z_channels: 128}
  - {operation: single_block, channels: 384, heads: 16, hidden: 1536, z_channels: 128,
     name: confidence, only_fp32: true}
  - {name: conditioning, operation: transition, channels: 128, hidden: 256, dtype: fp32}
  - {name: triangle, heads: 4, head_dim: 32, unfused: true,
     bench: {name: triangle, rows: tokens}}
  - {name: template triangle, heads: 4, head_dim: 16, unfused: true,
     bench: {name: template, samples: 4, rows: tokens}}
  # The model asks for fp32 in these, under autocast too.
  - {name: confidence, operation: triangle_attention, channels: 128, heads: 4, head_dim: 32,
     dtype: fp32}
  - {name: confidence, operation: trimul, channels: 128, hidden: 128, dtype: fp32}
  - {name: confidence, operation: transition, channels: 128, hidden: 512, dtype: fp32}
  - {name: confidence triangle, heads: 4, head_dim: 32, dtype: fp32, unfused: true,
     bench: {name: confidence, samples: 5, rows: tokens}}
  - {name: single, heads: 16, head_dim: 24, dtype: fp32, bias: per-row,
     bench: {name: single}}
  - {name: diffusion, heads: 16, head_dim: 48, dtype: fp32, unfused: true,
     bench: {name: diffusion, rows: 5, mask: shared}}
  - {name: atom-local, heads: 4, head_dim: 32, queries: 32, keys: 128, dtype: fp32, mask: pair,
     bench: {name: atom-local, samples: 5, rows: tokens/4}}
  # The fused denoiser.
  - {operation: diffusion_transformer, channels: 768, conditioning_channels: 384, hidden: 1536,
     heads: 16, only_fp32: true}
  - {operation: atom_transformer, channels: 128, conditioning_channels: 128, hidden: 256, heads: 4,
     key_norm: 1, only_fp32: true}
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
