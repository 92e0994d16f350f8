// A plain batched product, for hosts that bring no BLAS.
#include <arch/panel_ring>

#include "templates/ops/trimul/kernels/args.hpp"

using namespace attnjit::kernels::trimul;

constexpr int kThreads = kProductTile / kMmaM * kWaveSize, kParts = kProductTile / kPanel;

DEVICE void run_kernel(const Args& args) {
  using Part = Matrix<kF16, kPanel, true>;
  SHARED_MEMORY(shared, kParts * kPanelBytes);
  const int tiles = ceil_div(args.length, kProductTile), padded = round_up(args.length, kPanel);
  u32 block = block_index();
  const int column = take(block, tiles) * kProductTile;
  const int row = take(block, tiles) * kProductTile + wave_index() * kMmaM;
  const int channel = take(block, args.groups * kGroup), inner = take(block, args.inners);
  if (block >= static_cast<u32>(args.outers)) return;
  const auto part_of = [&](const View& planar, int first_column) LAMBDA {
    u16* data = static_cast<u16*>(planar.data) + times(channel, planar.column) + first_column;
    return Part({data, planar.outer, planar.inner, 0, 0, planar.row, 1},
                {static_cast<int>(block), inner});
  };

  PanelSums sums[kParts] = {};
#pragma unroll 1
  for (int depth = 0; depth < padded; depth += kPanel) {
    PanelOperand a;
    a.load(part_of(args.a, depth), row, args.length);
    const Part b = part_of(args.b, depth);
    barrier();
    for_each_item<kProductTile / kCopyGroup * 8, kThreads>([&](int /*round*/, u32 item) LAMBDA {
      const int line = static_cast<int>(item / 8 * kCopyGroup), dim = item % 8 * 8;
      u32 words[kCopyGroup][4];
#pragma unroll
      for (int p = 0; p < kCopyGroup; ++p) {
        const auto array = b.load<8>(smaller(column + line + p, args.length - 1), dim);
#pragma unroll
        for (int w = 0; w < 4; ++w) words[p][w] = array.words[w];
      }
      PanelRef::Layout::store(shared + line / kPanel * kPanelBytes, line % kPanel, dim, words);
    });
    publish_stage();
    barrier();
    publish_operand(a);
#pragma unroll
    for (int p = 0; p < kParts; ++p) mma_nt<true>(sums[p], a, PanelRef{shared, p * kPanelBytes, 0});
#pragma unroll
    for (PanelSums& sum : sums) mma_wait(sum);
  }
#pragma unroll
  for (int p = 0; p < kParts; ++p) {
    const int first = column + p * kPanel;
    if (first < padded) sums[p].store(0, part_of(args.product, first), row, args.length);
  }
}
