description: Boltz-1, which runs in full fp32
token_rule: boltz1
dtypes: [fp32]
calls:
  # Its layers are fused only if the user asks for less precision.
  - {operation: triangle_attention, channels: 128, heads: 4, head_dim: 32}
  - {operation: trimul, channels: 128, hidden: 128}
  - {operation: transition, channels: 128, hidden: 512}
  - {name: MSA, operation: transition, channels: 64, hidden: 256}
  - {name: conditioning, operation: transition, channels: 128, hidden: 256}
  - {name: triangle, heads: 4, head_dim: 32, unfused: true}
  # Boltz asks for fp32 in these. It seldom has enough samples for a kernel that shares the bias, so
  # those are generic.
  - {name: single, heads: 16, head_dim: 24, dtype: fp32, bias: per-row}
  - {name: diffusion, heads: 16, head_dim: 48, dtype: fp32, bias: per-row}
  - {name: atom-local, heads: 4, head_dim: 32, queries: 32, keys: 128, dtype: fp32, bias: per-row}
  - {name: many samples, heads: 16, head_dim: 48, queries: any, dtype: fp32}
  - {name: many samples, heads: 4, head_dim: 32, queries: any, dtype: fp32}
