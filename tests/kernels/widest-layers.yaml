description: The pair layers that take the most registers
dtypes: [fp32]
precisions: [tf32]
calls:
  - {operation: triangle_attention, channels: 256, heads: 8, head_dim: 32}
  - {operation: trimul, channels: 256, hidden: 256}
  - {operation: transition, channels: 256, hidden: 1024}
