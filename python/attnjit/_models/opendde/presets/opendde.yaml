description: OpenDDE's trunk
token_rule: protenix
dtypes: [bf16]
calls:
  - {operation: triangle_attention, channels: 384, heads: 12, head_dim: 32}
  - {operation: trimul, channels: 384, hidden: 384}
  - {operation: transition, channels: 384, hidden: 1536}
