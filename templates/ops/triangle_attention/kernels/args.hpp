// The host and the device both compile this file.
#pragma once

#include "templates/pair/kernels/args.hpp"

namespace attnjit::kernels::triangle_attention {

enum Matrices { kMatrixQ, kMatrixK, kMatrixV, kMatrixBias, kMatrixGate, kMatrixOut };

constexpr int kMaxBiasHeads = 16;

struct Args : pair::LayerArgs {
  View qkv[3];    // float16. Attention writes its result over q
  View bias;      // planar
  View key_mask;  // float32, to add to the scores
  int head_count;
  int kept_rows;  // later ones give only their bias and mask
  float inf;
};

}  // namespace attnjit::kernels::triangle_attention
