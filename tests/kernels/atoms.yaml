description: The three models' atom transformers, at both precisions
dtypes: [fp32]
precisions: [tf32, full]
calls:
  - {operation: atom_transformer, channels: 128, conditioning_channels: 128, hidden: 256, heads: 4, key_norm: 1}
  - {operation: atom_transformer, channels: 128, conditioning_channels: 128, hidden: 256, heads: 4, key_norm: 2}
  - {operation: atom_transformer, channels: 128, conditioning_channels: 128, hidden: 256, heads: 4, second_up: true}
  - {operation: token_mean, channels: 768}
  - {operation: token_spread, channels: 128}
