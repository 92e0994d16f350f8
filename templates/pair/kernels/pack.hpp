// Writes the scaled weights as panels. A block takes half of one.
#include "templates/pair/kernels/scaling.hpp"

DEVICE void run_kernel(const Args& args) {
  SHARED_MEMORY(shared, 16);
  int block = static_cast<int>(block_index()), m = 0;
  while (block >= args.weights[m].packing_blocks()) block -= args.weights[m++].packing_blocks();
  const Weight& weight = args.weights[m];
  const int across = block % (weight.depth / kPanel), down = block / (weight.depth / kPanel);
  const int thread = thread_index();
  const int line = thread / 8 * kCopyGroup % kHalfPanel, dim = thread % 8 * 8;

  const auto row_of = [&](int i) LAMBDA { return down * kHalfPanel + channel_of(line + i / 8); };
  float values[kCopyGroup * 8];
  read_all(values, weight.values, [&](int i) LAMBDA {
    return smaller(row_of(i), weight.rows - 1) * weight.values.row +
           (across * kPanel + channel_of(dim + i % 8)) * weight.values.column;
  });

  const Measures& measures = args.measures[m];
  const float bound = thread < weight.measuring_blocks() ? measures.bounds[thread] : 0;
  const float scale = scale_for(block_max(reinterpret_cast<u32*>(shared), bound), kLargestSum);
  if (block == 0 && thread == 0)
    args.constants->units[m] = reciprocal(scale) * reciprocal(measures.input_scale);

  u32 words[kCopyGroup][4];
#pragma unroll
  for (int i = 0; i < kCopyGroup * 8; i += 2) {
    words[i / 8][i % 8 / 2] =
        row_of(i) < weight.rows ? pack_f16(values[i] * scale, values[i + 1] * scale) : 0;
  }
  const Route& route = weight.route;
  const int half =
      route.first + down / 2 * route.even + down % 2 * route.odd + across * route.column;
  constexpr TileShape kShape = panel_shape(kArch);
  constexpr int kBytes = kShape.term_bytes();
  if (thread >= kHalfPanel / kCopyGroup * 8) return;
  SharedLayout<kShape>::store(args.panels + half / 2 * kBytes, half % 2 * kHalfPanel + line, dim,
                              words);
}
