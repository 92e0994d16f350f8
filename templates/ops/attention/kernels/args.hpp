// The one parameter of attention's kernels. The host and the device both compile this file.
#pragma once

#include "templates/device/shapes.hpp"

namespace attnjit::kernels::attention {

// The copy of a bias or mask that the pack kernel writes to the workspace.
struct Packed {
  void* by_query;    // for waves that own queries
  void* by_key;      // for waves that own keys; null in a forward pass
  BatchShape shape;  // 1 where the source is broadcast
  int query_tiles;   // in a matrix of `by_query`; 0 for a mask that is one vector of keys
  int source_type;   // a packed bias keeps its type, and a packed mask is float32
  unsigned query_blocks, key_blocks;  // of the pack kernel, for each copy
};

// Which keys of a row matter. Those before `unmasked` have no mask, and the mask absorbs the scores
// of those from `live` on. A row is *flat* if `live` is 0: all its keys have one such mask.
struct KeySpan {
  int unmasked, live;
};

// Scores are kept in the units of the product q k, with a sign that makes the scale positive.
struct Args : BatchShape {
  int queries, keys, head_dim;
  float scale;
  float to_units;      // multiplies a bias or mask
  float to_base_2;     // multiplies a score
  float query_factor;  // multiplies q, if k and v are converted
  int heads_adjacent;  // consecutive blocks step through the heads before the rows

  // A block takes `iterations` sets of rows, one after another, among the first `persistent_rows`.
  int iterations, persistent_rows;

  View q, k, v, out, gate, lse, stats, bias, mask;
  Packed packed_bias, packed_mask;
  char* tensor_maps;  // for the pack kernel to build; null if no kernel uses them

  // Null unless the forward pass is staged.
  unsigned* tasks_taken;  // beyond each block's first; back at 0 when the pass ends
  KeySpan* key_spans;     // for each row of the packed mask
  unsigned char*
      outstanding_bias;  // for each wave that packs the bias, whether its part stands out

  View grad_out, grad_q;
  union {
    View grad_k, converted_k;  // see convert.hpp
  };
  union {
    View grad_v, converted_v;
  };
  View grad_bias, grad_gate;
  View grad_ungated;     // a copy of grad_out that the prepare kernel has scaled
  float* column_scales;  // [matrix][k, v][column]
  float* query_stats;    // [matrix][Statistic][padded query]
  float* bias_partials;  // the bias gradient of each split of the rows, in fragment order
  BatchShape grad_bias_shape;
  int splits;
  int grad_bias_type;
  int gradients_aligned;        // the prepare kernel may move 16 bytes at a time
  int chiplets, compute_units;  // of the GPU
};

}  // namespace attnjit::kernels::attention
