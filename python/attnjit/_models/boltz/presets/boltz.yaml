description: Boltz-2
token_rule: boltz2
dtypes: [bf16]
calls:
  # Under autocast, Boltz still keeps its pair and MSA tensors in fp32.
  - {operation: triangle_attention, channels: 128, heads: 4, head_dim: 32,
     dtype: fp32, precision: tf32}
  - {operation: trimul, channels: 128, hidden: 128, dtype: fp32, precision: tf32}
  - {operation: transition, channels: 128, hidden: 512, dtype: fp32, precision: tf32}
  - {name: template, operation: triangle_attention, channels: 64, heads: 4, head_dim: 32,
     dtype: fp32, precision: tf32}
  - {name: template, operation: trimul, channels: 64, hidden: 64, dtype: fp32, precision: tf32}
  - {name: template and MSA, operation: transition, channels: 64, hidden: 256,
     dtype: fp32, precision: tf32}
  - {name: conditioning, operation: transition, channels: 128, hidden: 256}
  - {name: triangle, heads: 4, head_dim: 32, unfused: true}
  # Boltz turns autocast off for these. It seldom has enough samples for a kernel that shares the
  # bias, so those are generic.
  - {name: single, heads: 16, head_dim: 24, dtype: fp32, bias: per-row}
  - {name: diffusion, heads: 16, head_dim: 48, dtype: fp32, bias: per-row}
  - {name: atom-local, heads: 4, head_dim: 32, queries: 32, keys: 128, dtype: fp32, bias: per-row}
  - {name: many samples, heads: 16, head_dim: 48, queries: any, dtype: fp32}
  - {name: many samples, heads: 4, head_dim: 32, queries: any, dtype: fp32}
  # The affinity heads run with autocast off, on a crop whose length follows from the structure.
  - {name: affinity triangle, heads: 4, head_dim: 32, queries: any, dtype: fp32}
  - {name: affinity conditioning, operation: transition, channels: 128, hidden: 256, dtype: fp32}
