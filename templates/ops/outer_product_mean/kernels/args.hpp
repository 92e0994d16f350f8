// The host and the device both compile this file.
#pragma once

#include "templates/projection/kernels/args.hpp"

namespace attnjit::kernels::outer_product_mean {

// Each token's column of the mask is divided by its `unit`, a power of two above its Euclidean
// length. No sum of products over the rows can then pass the product of its factors' bounds. Two
// terms need large factors, and have float32 for their sums: so there, `shrink` is the part of that
// division which waits until the sums are read.
struct TokenScale {
  float unit, shrink;
};

// The mask's operand is so much larger. Its product with itself counts the rows of each pair.
constexpr float kMaskGain = 0x1p7f;

struct MaskArgs {
  projection::Array mask;  // [tokens, rows]
  TokenScale* scales;      // [padded_tokens]
  float* fractions;        // [padded_tokens, padded_rows]: what multiplies the factors
  char* operand;           // the mask in its units, for the GEMM
  int tokens, rows, padded_tokens, padded_rows;
};

// For some lines of pairs, from `first_line` on.
struct UpdateArgs {
  const char* sums;    // [lines, hidden, tokens, hidden]
  const char* counts;  // [tokens, padded_tokens]
  const TokenScale* scales;
  const char* weights;
  projection::Array residual, out;  // [tokens, tokens], of rows
  int first_line, lines, tokens, padded_tokens, hidden;
  int slices;  // of the channels; a block writes one
  float count_eps;
};

// The bytes of a group's squares in one stage of the weights' ring.
constexpr int kGroupStageBytes = 2 * projection::kTermOfSquareBytes;

constexpr int ring_slots(const Arch& arch) { return arch.async_copies ? 3 : 2; }
constexpr int stage_bytes(int channels) {
  return channels / projection::kSquare * kGroupStageBytes;
}

}  // namespace attnjit::kernels::outer_product_mean
