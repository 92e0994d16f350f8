// Turns each row of a tensor, through a prologue, into a row of an operand.
//
// It is a pass of its own, since a unit needs the whole row, and since the main loop would repeat
// it for each tile of columns.
#include "templates/gemm/kernels/prologues.hpp"

using Args = PrepareArgs;

template <typename Row>
DEVICE int unit_exponent(const Share& share, const Row& row) {
  int rough = 0;
  float square = share.sum_of_squares(row);
  // Where the squares may have left the range of floats, they are taken again of numbers below 4.
  if (any_lane(!(square > 0x1p-80f && square < 0x1p80f))) {
    const float top =
        share.fold(row, [](float top, float x) LAMBDA { return larger(top, magnitude(x)); });
    rough = smaller(exponent_of(larger(wave_max(top), 0x1p-100f)), 126);
    square =
        share.sum_of_squares(share.map([=](float x) LAMBDA { return x * two_to(-rough); }, row));
    square = square > 1 && square < infinity() ? square : 1;
  }
  return rough + (exponent_of(square) >> 1) + 1 - exponent_of(kRowLength);
}

template <typename Row>
DEVICE void write_row(const Share& share, const Row& row, float factor, char* to) {
  using Numbers = Format<kF16, kConfig.terms>;
  const u32 first = Share::column(0);
  to += (first / kMmaK * Numbers::kTerms * kMmaK + first % kMmaK) * 2;
  share.for_each_chunk([&](int chunk) LAMBDA {
    Chunk x = row(chunk);
#pragma unroll
    for (int i = 0; i < kChunk; ++i) x[i] = share.has(chunk, i) ? x[i] * factor : 0;
    Words<kChunk / 2> terms[Numbers::kTerms];
#pragma unroll
    for (int w = 0; w < kChunk / 2; ++w) {
      u32 pairs[Numbers::kTerms];
      Numbers::split(pairs, x[2 * w], x[2 * w + 1]);
#pragma unroll
      for (int t = 0; t < Numbers::kTerms; ++t) terms[t].words[w] = pairs[t];
    }
    if (Share::column(chunk) >= round_up(share.length, kMmaK)) return;
#pragma unroll
    for (int t = 0; t < Numbers::kTerms; ++t) {
      store_global(to + (chunk * kWaveSize * kChunk * Numbers::kTerms + t * kMmaK) * 2, terms[t]);
    }
  });
}

DEVICE void run_kernel(const Args& args) {
  constexpr int kWaves = kHelperThreads / kWaveSize;
  u32 block = block_index();
  const Entry entry = take_entry(block, ceil_div(written_rows(args), kWaves), args.inners);
  const int wanted = static_cast<int>(block) * kWaves + wave_index();
  if (entry.outer >= args.outers || wanted >= written_rows(args)) return;
  const Share share = {entry, smaller(wanted, args.rows - 1),
                       kChunks != 0 ? kConfig.columns : args.columns};
  const auto values = PROLOGUE(args, share).values(share);
  const int exponent = unit_exponent(share, values);

  const u32 to_row = wanted + static_cast<u32>(wanted) / kGroup * kGroup * (args.factors - 1);
  write_row(share, values, wanted < args.rows ? two_to(-exponent) : 0,
            Line<kF16>(args.operand, entry, to_row).data);
  if (lane_index() != 0) return;
  Line<kF32>(args.units, entry, to_row).set(0, two_to(exponent));
  if (args.bias_copy.data == nullptr) return;
  const float bias = args.bias.data != nullptr ? Line<kNone>(args.bias, entry, share.row)[0] : 0;
  Line<kF32>(args.bias_copy, entry, to_row).set(0, bias);
}
