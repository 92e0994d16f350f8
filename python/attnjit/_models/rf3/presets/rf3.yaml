description: RF3's trunk
dtypes: [bf16]
calls:
  - {operation: triangle_attention, channels: 128, heads: 4, head_dim: 32, offsets: true}
  - {operation: trimul, channels: 128, hidden: 128}
  - {operation: transition, channels: 128, hidden: 512}
