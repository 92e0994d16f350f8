description: IntelliFold's trunks, of 128 and 512 channels
dtypes: [bf16]
calls:
  - {operation: triangle_attention, channels: 128, heads: 4, head_dim: 32}
  - {operation: trimul, channels: 128, hidden: 128}
  - {operation: transition, channels: 128, hidden: 512}
  - {name: v2, operation: triangle_attention, channels: 512, heads: 8, head_dim: 64}
  - {name: v2, operation: trimul, channels: 512, hidden: 512}
  - {name: v2, operation: transition, channels: 512, hidden: 2048}
