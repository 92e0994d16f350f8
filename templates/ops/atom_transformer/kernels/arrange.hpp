// Copies a stack's weights from the GEMM's operands to panels. A block takes one panel.
#include "templates/gemm/kernels/args.hpp"
#include "templates/ops/atom_transformer/kernels/args.hpp"
#include "templates/pair/kernels/channels.hpp"

using namespace attnjit::kernels::atoms;
using attnjit::kernels::gemm::kGroup;
using Args = ArrangeArgs;

// The part of an operand that a panel holds.
struct Origin {
  const char* operand;
  int depth;
  int row, column;
  int factors = 1, factor = 0;

  DEVICE u16 number(int later_row, int later_column, int term, int terms) const {
    const int r = row + later_row, c = column + later_column;
    const int line = (r / kGroup * factors + factor) * kGroup + r % kGroup;
    const int within = (c / kMmaK * terms + term) * kMmaK + c % kMmaK;
    return reinterpret_cast<const u16*>(operand)[line * depth * terms + within];
  }
};

DEVICE Origin origin_of(const Args& args, int panel) {
  const PanelCounts& n = args.counts;
  const int rows = kPanel / n.terms;
  const auto row_by_row = [&](const char* operand, int number) LAMBDA {
    return Origin{operand, n.channels, number / n.across() * rows, number % n.across() * kPanel};
  };
  if (panel < n.project()) return row_by_row(args.projections, panel);
  panel -= n.project();
  if (panel < n.square()) return row_by_row(args.out, panel);
  panel -= n.square();

  const int first_hidden = panel / n.hidden_step() * kPanel, each = n.across() * n.terms;
  const int matrix = panel % n.hidden_step() / each, number = panel % each;
  if (matrix == n.factors) return {args.down, n.hidden, number * rows, first_hidden};
  const Origin part = row_by_row(args.up, number);
  return {args.up, n.channels, first_hidden + part.row, part.column, n.factors, matrix};
}

DEVICE void write_panel(const Origin& from, int terms, char* panel) {
  const int rows = kPanel / terms;
  for_each_item<kPanel / kCopyGroup * 8, kHelperThreads>([&](int /*round*/, int item) LAMBDA {
    const int line = item / 8 * kCopyGroup, dim = item % 8 * 8;
    u32 words[kCopyGroup][4] = {};
#pragma unroll
    for (int i = 0; i < kCopyGroup * 8; ++i) {
      const u32 bits =
          from.number(channel_of(line % rows + i / 8), channel_of(dim + i % 8), line / rows, terms);
      words[i / 8][i % 8 / 2] |= bits << i % 2 * 16;
    }
    SharedLayout<panel_shape(kArch)>::store(panel, line, dim, words);
  });
}

DEVICE void run_kernel(const Args& args) {
  constexpr int kPanelBytes = panel_shape(kArch).term_bytes();
  u32 block = block_index();
  const int panel = take(block, args.counts.all());
  if (block >= static_cast<u32>(args.blocks)) return;
  Origin from = origin_of(args, panel);
  from.operand += block * args.block_bytes;
  write_panel(from, args.counts.terms,
              args.panels + block * args.block_bytes + panel * kPanelBytes);
}
