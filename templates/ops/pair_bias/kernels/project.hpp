// A wave takes the pairs of kMmaM neighbouring floats of a bias, and writes them for every head.
#include "templates/ops/attention/kernels/config.hpp"
#include "templates/ops/pair_bias/kernels/args.hpp"
#include "templates/projection/kernels/rows.hpp"

using attnjit::kernels::pair_bias::Args;

// Where the pair of one float of a matrix is in z. A packed matrix is
// [tile of queries][step of keys][unit][lane][4 floats], and repeats the last token past the end.
DEVICE Offset pair_offset(const Args& args, int entry, u32 number) {
  constexpr int kStep = attnjit::kernels::attention::kStep;
  if (args.packed == 0) {
    const int key = take(number, args.tokens);
    return offset_of(args.z, entry, static_cast<int>(number), key);
  }
  const int word = take(number, 4), lane = take(number, kWaveSize);
  const int element = take(number, kStep / 8) * 4 + word;
  const int key =
      take(number, ceil_div(args.tokens, kStep)) * kStep + streamed_index(lane, element);
  const int query = static_cast<int>(number) * kMmaM + owned_index(lane, lane_row_of(element));
  return offset_of(args.z, entry, smaller(query, args.tokens - 1), smaller(key, args.tokens - 1));
}

DEVICE void run_kernel(const Args& args) {
  u32 block = block_index();
  const int first =
      (take(block, ceil_div(args.floats, kConfig.waves * kMmaM)) * kConfig.waves + wave_index()) *
      kMmaM;
  const int entry = static_cast<int>(block);
  if (entry >= args.batch || first >= args.floats) return;
  const auto number = [&](int r) LAMBDA { return first + owned_index(lane_index(), r); };
  Rows pairs = {args.z.data};
#pragma unroll
  for (int r = 0; r < kRowsPerLane; ++r)
    pairs.starts[r] = pair_offset(args, entry, smaller(number(r), args.floats - 1));
  const NormalisedRows rows(pairs, args.eps);

  const Offset entry_floats = times(args.heads, args.floats);
#pragma unroll 1
  for (int group = 0; group * kSquare < args.outputs; ++group) {
    const SquareSums<> biases = rows.project(args.weights, group);
#pragma unroll
    for (int access = 0; access < kSquareAccesses; ++access) {
      const int output = group * kSquare + first_channel(access);
      u32 layer = output;
      int head = take(layer, args.heads);
      Offset matrix =
          layer * args.block_stride + times(entry, entry_floats) + times(head, args.floats);
#pragma unroll
      for (int i = 0; i < 8; ++i) {
#pragma unroll
        for (int r = 0; r < kRowsPerLane; ++r) {
          const Words<1> bias = {{as_bits(tame_nan(biases.get(0, element_of(r, access, i))))}};
          if (output + i < args.outputs && number(r) < args.floats)
            store_global(args.out + matrix + number(r), bias);
        }
        head = head + 1 < args.heads ? head + 1 : 0;
        matrix += args.floats + (head == 0 ? args.block_stride - entry_floats : 0);
      }
    }
  }
}
