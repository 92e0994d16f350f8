description: Each prologue and epilogue of the GEMM, with each of its usual tiles
dtypes: [fp32]
precisions: [tf32, full]
calls:
  - {operation: diffusion_transformer, channels: 768, conditioning_channels: 384, hidden: 1536, heads: 16, tokens: tokens}
  - {operation: diffusion_transformer, channels: 768, conditioning_channels: 768, hidden: 1536, heads: 16, tokens: tokens, second_up: true}
  - {operation: gemm, k: 768, n: 1536, packed: true, swiglu: true, norm: true}
  - {operation: gemm, k: 3072, n: 3, relu: true, residual_dtype: fp32}
