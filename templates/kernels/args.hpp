// The one parameter of every kernel. The host and the device both compile this file.
#pragma once

namespace attnjit::kernels {

using Offset = long long;

// The values of templates::DType.
enum TypeCode { kNone, kBF16, kF16, kF32, kBool };

// A tensor seen as [outer, inner, row, head, position, column]. Strides count elements. The column
// is the head dimension, or the key for bias and mask. `data` is null if the tensor is absent.
struct View {
  void* data;
  Offset outer, inner, row, head, position, column;
};

// The extents of the first four dimensions of a view. One index in each is a plane.
struct Planes {
  int outers, inners, rows, heads;
};

// The copy of a bias or mask that the pack kernel writes to the workspace.
struct Packed {
  void* by_query;   // for waves that own queries
  void* by_key;     // for waves that own keys; null in a forward pass
  Planes planes;    // 1 where the source is broadcast
  int query_tiles;  // in a plane of `by_query`; 0 for a mask that is one vector of keys
  int source_type;  // a packed bias keeps its type, and a packed mask is float32
  unsigned query_blocks, key_blocks;  // of the pack kernel, for each copy
};

struct Args {
  int outers, inners, rows, heads, queries, keys;
  int head_dim;
  float scale, inverse_scale;
  float score_scale;   // scale * log2(e): scores are kept in base 2
  int heads_adjacent;  // consecutive blocks step through the heads before the rows
  int walked_rows;     // at most so many, from the first on; see Config::walks()
  View q, k, v, out, gate, lse, stats, bias, mask;
  Packed packed_bias, packed_mask;
  char* tensor_maps;  // for the pack kernel to build; null if no kernel uses them

  // Whether any query needs a running maximum. Null unless a kernel of its own redoes those.
  unsigned* any_flag;

  View grad_out, grad_q, grad_k, grad_v, grad_bias, grad_gate;
  View grad_ungated;     // a copy of grad_out that the prepare kernel has scaled
  float* query_stats;    // [plane][log2 of the sum, -delta][padded query]
  float* bias_partials;  // the bias gradient of each split, in fragment order
  Planes grad_bias_planes;
  int splits, rows_per_split;
  int grad_bias_type;
  int gradients_aligned;  // the prepare kernel may move 16 bytes at a time
};

}  // namespace attnjit::kernels
