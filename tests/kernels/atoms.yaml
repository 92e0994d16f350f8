description: The atom transformers that take the most registers
dtypes: [fp32]
calls:
  - {operation: atom_transformer, channels: 128, conditioning_channels: 128, hidden: 256, heads: 4,
     key_norm: 2, second_up: true}
