description: Protenix-v2
token_rule: protenix
dtypes: [bf16]
precisions: [tf32, full] # its inference; its training, and inference with TF32 off
calls:
  - {operation: triangle_attention, channels: 256, heads: 8, head_dim: 32}
  - {operation: trimul, channels: 256, hidden: 256}
  - {operation: transition, channels: 256, hidden: 1024}
  - {name: template, operation: triangle_attention, channels: 64, heads: 2, head_dim: 32}
  - {name: template, operation: trimul, channels: 64, hidden: 64}
  - {name: template, operation: transition, channels: 64, hidden: 128}
  - {name: MSA, operation: transition, channels: 128, hidden: 512}
  - {name: triangle, heads: 8, head_dim: 32, unfused: true}
  - {name: template triangle, heads: 2, head_dim: 32, unfused: true}
  - {name: single, heads: 16, head_dim: 24, bias: per-row}
  - {name: input atoms, heads: 4, head_dim: 32, queries: 32, keys: 128, bias: per-row}
  # Protenix turns autocast off for diffusion.
  - {name: conditioning, operation: transition, channels: 256, hidden: 512, dtype: fp32}
  - {name: diffusion, heads: 16, head_dim: 48, dtype: fp32}
  - {name: atom-local, heads: 4, head_dim: 32, queries: 32, keys: 128, dtype: fp32}
