description: The pair layers at the widths of OpenFold3, Boltz and Protenix, for the check of spills
dtypes: [bf16, fp32]
precisions: [tf32]
calls:
  - {operation: triangle_attention, channels: 64, heads: 4, head_dim: 16}
  - {operation: triangle_attention, channels: 64, heads: 4, head_dim: 32}
  - {operation: triangle_attention, channels: 128, heads: 4, head_dim: 32}
  - {operation: triangle_attention, channels: 256, heads: 8, head_dim: 32}
  - {operation: trimul, channels: 64, hidden: 64}
  - {operation: trimul, channels: 64, hidden: 128}
  - {operation: trimul, channels: 128, hidden: 128}
  - {operation: trimul, channels: 256, hidden: 256}
  - {operation: transition, channels: 64, hidden: 128}
  - {operation: transition, channels: 64, hidden: 256}
  - {operation: transition, channels: 128, hidden: 256}
  - {operation: transition, channels: 128, hidden: 512}
  - {operation: transition, channels: 256, hidden: 512}
  - {operation: transition, channels: 256, hidden: 1024}
