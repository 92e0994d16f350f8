#pragma once

// The table of operations. Each row names a folder in ops/ and its namespace. The first is meant
// wherever none is named.
// clang-format off
#define ATTNJIT_OPERATIONS(ROW) \
  ROW(attention)                \
  ROW(triangle_attention)       \
  ROW(trimul)                   \
  ROW(transition)               \
  ROW(pair_bias)                \
  ROW(outer_product_mean)       \
  ROW(pair_weighted_average)    \
  ROW(single_block)             \
  ROW(gemm)                     \
  ROW(diffusion_transformer)    \
  ROW(atom_transformer)         \
  ROW(atom_conditioning)        \
  ROW(token_mean)               \
  ROW(token_spread)             \
  ATTNJIT_IN_TESTS(ROW(channel_affine))
// clang-format on

// A row that only a build with the tests has.
#ifdef ATTNJIT_BUILD_TESTS
#define ATTNJIT_IN_TESTS(row) row
#else
#define ATTNJIT_IN_TESTS(row)
#endif
