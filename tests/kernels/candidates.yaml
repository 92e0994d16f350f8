description: A layer whose candidates have every scheduling hint, prefetch and planar width
dtypes: [bf16]
calls:
  - {operation: trimul, channels: 128, hidden: 128}
