// Projects each pair's sums of outer products, and divides by its count of rows. Waves read the
// sums of their pairs into registers, and the weights are streamed past them.
#include "templates/ops/outer_product_mean/kernels/args.hpp"
#include "templates/pipeline/ring.hpp"
#include "templates/projection/kernels/rows.hpp"

using namespace attnjit::kernels::outer_product_mean;
using Args = UpdateArgs;

constexpr int kTiles = kConfig.tiles, kThreads = kConfig.waves * kWaveSize;
constexpr int kStageSquares = kGroupStageBytes / (kTerms * kTermOfSquareBytes);  // of each group

template <bool kIsAsync>
struct WeightStages {
  static constexpr bool kAsync = kIsAsync;
  static constexpr int kBytes = stage_bytes(kChannels), kItems = kBytes / 16;

  const char* next;  // in the first group
  int group_stride, left;
  Words<4> held[ceil_div(kItems, kThreads)];

  DEVICE WeightStages(const char* first, int stride, int stages)
      : next(first), group_stride(stride), left(stages) {}

  // Past the end, registers get the last stage again.
  DEVICE void fetch([[maybe_unused]] char* stage) {
    if (kAsync && left <= 0) return;
    for_each_item<kItems, kThreads>([&]([[maybe_unused]] int round, auto item) LAMBDA {
      const char* from =
          next + item * 16 / kGroupStageBytes * group_stride + item * 16 % kGroupStageBytes;
      if constexpr (kIsAsync) {
        copy_async(stage + item * 16, from, true);
      } else {
        load_global(held[round], from);
      }
    });
    if (--left > 0) next += kGroupStageBytes;
  }

  DEVICE void commit(char* stage) const {
    for_each_item<kItems, kThreads>([&](int round, u32 item) LAMBDA {
      reinterpret_cast<Words<4>*>(stage)[item].assign(held[round]);
    });
  }
};

// One of a lane's pairs. Those past the last repeat it.
struct Pair {
  int line, column;
  bool is_real;

  DEVICE Pair(const Args& args, int first, int tile, int lane_row) {
    const int wanted = first + tile * kMmaM + owned_index(lane_index(), lane_row);
    u32 number = smaller(wanted, args.lines * args.tokens - 1);
    is_real = wanted < args.lines * args.tokens;
    column = take(number, args.tokens);
    line = static_cast<int>(number);
  }
};

// Reads the wave's sums, one stage ahead.
struct SumsReader {
  const Args& args;
  Offset starts[kTiles][kRowsPerLane];
  float shrinks[kTiles][kRowsPerLane];
  Offset factor_start = 0;  // of the first factor's channel
  int within = 0;           // the second factor's channel
  StoredSquare<kSumsType> held[kStageSquares][kTiles];

  DEVICE SumsReader(const Args& given, int first) : args(given) {
#pragma unroll
    for (int i = 0; i < kTiles * kRowsPerLane; ++i) {
      const Pair pair(args, first, i / kRowsPerLane, i % kRowsPerLane);
      starts[i / kRowsPerLane][i % kRowsPerLane] =
          (times(pair.line * args.hidden, args.tokens) + pair.column) * args.hidden;
      shrinks[i / kRowsPerLane][i % kRowsPerLane] =
          sums_shrink(kTerms) * args.scales[args.first_line + pair.line].shrink *
          args.scales[pair.column].shrink;
    }
  }

  DEVICE void fetch() {
#pragma unroll
    for (int s = 0; s < kStageSquares; ++s) {
#pragma unroll
      for (int t = 0; t < kTiles; ++t) {
        held[s][t].load(args.sums, [&](int r, int c)
                                       LAMBDA { return starts[t][r] + factor_start + within + c; });
      }
      within = within + kSquare < args.hidden ? within + kSquare : 0;
      if (within == 0) factor_start += args.tokens * args.hidden;
    }
  }

  DEVICE SquareOperand<kTerms, kTiles> operand(int square) const {
    SquareOperand<kTerms, kTiles> result;
#pragma unroll
    for (int t = 0; t < kTiles; ++t) {
      const StoredSquare<kSumsType>& sums = held[square][t];
      if constexpr (kTerms == 1) {
        result.fill(t, [&](auto& pairs, int e) LAMBDA {
          pairs[0] = sums.arrays[lane_row_of(e)][access_of(e)].words[index_of(e) / 2];
        });
      } else {
        result.set(t, [&](int e) LAMBDA { return sums[e] * shrinks[t][lane_row_of(e)]; });
      }
    }
    return result;
  }
};

// out = residual + sum * sum_gain + bias * bias_gain, for each of the lane's rows in one tile.
struct Means {
  Rows residual, out;
  bool is_real[kRowsPerLane];
  float sum_gains[kRowsPerLane], bias_gains[kRowsPerLane];

  DEVICE Means(const Args& args, int first, int tile, int slice)
      : residual{args.residual.data}, out{args.out.data} {
#pragma unroll
    for (int r = 0; r < kRowsPerLane; ++r) {
      const Pair pair(args, first, tile, r);
      const int i = args.first_line + pair.line, j = pair.column;
      const float unit = args.scales[i].unit * args.scales[j].unit;
      const Array counts = {.data = const_cast<char*>(args.counts), .type = kSumsType};
      const float count =
          read(counts, times(i, args.padded_tokens) + j) * unit / (kMaskGain * kMaskGain);
      const float share = 1 / (args.count_eps != 0 ? count + args.count_eps : larger(count, 1));
      sum_gains[r] = unit * share;
      bias_gains[r] = args.count_eps != 0 ? share : 1;
      is_real[r] = pair.is_real;
      residual.starts[r] = offset_of(args.residual, 0, i, j) + slice * kChannels;
      out.starts[r] = offset_of(args.out, 0, i, j) + slice * kChannels;
    }
  }

  DEVICE void write(const SquareSums<kTiles>& sums, int tile, int square,
                    const GroupHeader& header) const {
    StoredSquare<kType> before = {};
    if (residual.data != nullptr) before = residual.load(square);
    const OutputVector units(header.units), biases(header.offsets);
    out.store(square, is_real, [&](int e) LAMBDA {
      const int r = lane_row_of(e);
      return before[e] +
             multiply_add(sums.get(tile, e) * units[e], sum_gains[r], biases[e] * bias_gains[r]);
    });
  }
};

DEVICE void run_kernel(const Args& args) {
  using Stages = WeightStages<kArch.async_copies>;
  SHARED_MEMORY(shared, ring_slots(kArch) * Stages::kBytes);
  u32 block = block_index();
  const int slice = take(block, args.slices);
  if (block >= static_cast<u32>(ceil_div(args.lines * args.tokens, kConfig.waves * kTiles * kMmaM)))
    return;
  const int first = (static_cast<int>(block) * kConfig.waves + wave_index()) * kTiles * kMmaM;
  const int depth = args.hidden * args.hidden, stages = depth / (kStageSquares * kSquare);
  const auto group = [&](int g) LAMBDA {
    return Group<kTerms>(args.weights, depth, slice * kSquares + g);
  };

  Ring<Stages, ring_slots(kArch)> ring(shared, group(0).square(0), group_bytes(depth, kTerms),
                                       stages);
  SumsReader reader(args, first);
  reader.fetch();
  SquareSums<kTiles> sums[kSquares] = {};
#pragma unroll 1
  for (int left = stages; left > 0; --left) {
    SquareOperand<kTerms, kTiles> operands[kStageSquares];
#pragma unroll
    for (int s = 0; s < kStageSquares; ++s) operands[s] = reader.operand(s);
    const char* stage = ring.next();
    if (left > 1) reader.fetch();
#pragma unroll
    for (int i = 0; i < kStageSquares * kSquares; ++i) {
      const int s = i / kSquares, g = i % kSquares;
      multiply_square<kShared>(sums[g], operands[s],
                               stage + g * kGroupStageBytes + s * kTerms * kTermOfSquareBytes);
    }
  }
#pragma unroll
  for (int t = 0; t < kTiles; ++t) {
    const Means means(args, first, t, slice);
#pragma unroll
    for (int g = 0; g < kSquares; ++g) means.write(sums[g], t, g, group(g).header());
  }
}
