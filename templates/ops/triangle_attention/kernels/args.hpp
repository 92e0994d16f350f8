// The host and the device both compile this file.
#pragma once

#include "templates/pair/kernels/args.hpp"

namespace attnjit::kernels::triangle_attention {

enum Matrices { kMatrixQ, kMatrixK, kMatrixV, kMatrixBias, kMatrixGate, kMatrixOut };

constexpr int kMaxBiasHeads = 16;

// The order of the panels: the matrices one after another. That of the bias is padded to kPanel
// rows. The project kernel reads those up to it, and the update kernel the rest.
struct WeightLayout {
  int channels, width;

  constexpr int across() const { return channels / kPanel; }
  constexpr int down() const { return width / kPanel; }
  constexpr int qkv_products() const { return 3 * down(); }
  constexpr int project_panels() const { return (qkv_products() + 1) * across(); }
  constexpr int update_panels() const { return 2 * down() * across(); }
  constexpr int panels() const { return project_panels() + update_panels(); }

  constexpr pair::Route route(int matrix) const {
    if (matrix == kMatrixGate) return pair::whole_panels(project_panels(), across());
    if (matrix == kMatrixOut) return pair::whole_panels(panels() - down() * across(), down());
    return pair::whole_panels(matrix * down() * across(), across());
  }
};

struct Args : pair::LayerArgs {
  View qkv[3];    // float16. Attention writes its result over q
  View bias;      // planar
  View key_mask;  // float32, to add to the scores
  int head_count;
  int kept_rows;  // later ones give only their bias and mask
  float inf;
};

}  // namespace attnjit::kernels::triangle_attention
