description: The trunks of ESMFold, in fp32, and of ESMFold2
dtypes: [bf16]
calls:
  - {operation: triangle_attention, channels: 128, heads: 4, head_dim: 32, offsets: true,
     dtype: fp32}
  - {operation: trimul, channels: 128, hidden: 128, offsets: true, dtype: fp32}
  - {operation: transition, channels: 128, hidden: 512, offsets: true, relu: true, dtype: fp32}
  - {name: ESMFold2, operation: trimul, channels: 256, hidden: 256}
  - {name: ESMFold2, operation: transition, channels: 256, hidden: 1024}
