description: ESMFold2's trunk
dtypes: [bf16]
calls:
  - {operation: trimul, channels: 256, hidden: 256}
  - {operation: transition, channels: 256, hidden: 1024}
