description: OpenDDE's trunk, in both of its widths
token_rule: protenix
dtypes: [bf16]
calls:
  - {operation: triangle_attention, channels: 512, heads: 16, head_dim: 32}
  - {operation: trimul, channels: 512, hidden: 512}
  - {operation: transition, channels: 512, hidden: 2048}
  - {operation: outer_product_mean, channels: 128, hidden: 32, out_channels: 512}
  - {operation: gemm, k: 512, n: 16, norm: true, b_dtype: fp32, norm_weight_dtype: fp32,
     norm_bias_dtype: fp32}
  - {name: v1, operation: triangle_attention, channels: 384, heads: 12, head_dim: 32}
  - {name: v1, operation: trimul, channels: 384, hidden: 384}
  - {name: v1, operation: transition, channels: 384, hidden: 1536}
  - {name: v1, operation: outer_product_mean, channels: 128, hidden: 32, out_channels: 384}
  - {name: v1, operation: gemm, k: 384, n: 16, norm: true, b_dtype: fp32, norm_weight_dtype: fp32,
     norm_bias_dtype: fp32}
  - {name: template, operation: triangle_attention, channels: 64, heads: 2, head_dim: 32}
  - {name: template, operation: trimul, channels: 64, hidden: 64}
  - {name: template, operation: transition, channels: 64, hidden: 128}
  - {name: MSA, operation: transition, channels: 128, hidden: 512}
