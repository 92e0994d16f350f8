description: Every field that this release added to presets
dtypes: [bf16, fp32]
precisions: [tf32, full]
lengths: [76]
calls:
  - {operation: attention, heads: 4, head_dim: 32, unfused: true}
  - {heads: 16, head_dim: 48, dtype: fp32, precision: bf16, bench: {name: mine, samples: 5, rows: tokens/4, mask: shared}}
  - {operation: transition, channels: 128, hidden: 512}
  - {operation: trimul, channels: 64, hidden: 128, dtype: fp32, precision: tf32}
  - {operation: triangle_attention, channels: 128, heads: 2, head_dim: 64}
