// Attention within windows. A query's kKeys scores fit its lanes' registers, so the softmax takes
// one pass. q, k and v are scaled to fill the range of float16, whatever type holds them.
#include "templates/ops/atom_transformer/kernels/args.hpp"
#include "templates/tile/products.hpp"
#include "templates/tile/reductions.hpp"

using namespace attnjit::kernels::atoms;
using Args = WindowArgs;

// The generator defines kConfig here.
#include <configuration>

constexpr int kDim = kConfig.dim, kTerms = kConfig.terms, kHeadThreads = kConfig.head_threads();
constexpr int kStep = 32,
              kStepElements = AccumulatorTile<1, kStep>::kElements;  // keys in a product
constexpr int kStorage = kTerms == 1 ? kF16 : kF32;

// Stands for any lower bias, so that a query whose keys are all masked gets the mean of v.
constexpr float kLowestBias = -1e30f;
constexpr float kLargestWeight = 0x1p15f;

using Numbers = Format<kF16, kTerms>;
using Head = Matrix<kStorage, kDim, true>;
using Scores = AccumulatorTile<1, kKeys>;
using Keys = SharedRef<kConfig.tile(kOverDim)>;
using Values = SharedRef<kConfig.tile(kOverPositions)>;

// A thread's share of a head's k or v in one window, on its way to shared memory.
struct WindowCopy {
  static constexpr int kUnits = round_up(kDim, kMmaK) / 8;
  static constexpr int kRounds = kKeys / kCopyGroup * kUnits / kHeadThreads;

  AlignedArray<kStorage, 8> held[kRounds][kCopyGroup];
  int first, atoms;

  static DEVICE int key_of(int round) {
    return (round * kHeadThreads + thread_index() % kHeadThreads) / kUnits * kCopyGroup;
  }
  static DEVICE int first_dim() { return thread_index() % kUnits * 8; }

  DEVICE WindowCopy(const Head& head, int first_key, int atom_count)
      : first(first_key), atoms(atom_count) {
#pragma unroll
    for (int i = 0; i < kRounds * kCopyGroup; ++i) {
      const int atom = first + key_of(i / kCopyGroup) + i % kCopyGroup;
      held[i / kCopyGroup][i % kCopyGroup].assign(
          head.load<8>(atom < 0 ? 0 : smaller(atom, atoms - 1), first_dim()));
    }
  }

  // A key that is no atom gets zeros.
  template <typename Ref>
  DEVICE void store(char* tile) const {
#pragma unroll
    for (int round = 0; round < kRounds; ++round) {
      u32 words[kTerms][kCopyGroup][4];
#pragma unroll
      for (int i = 0; i < kCopyGroup * 4; ++i) {
        const bool is_atom =
            static_cast<u32>(first + key_of(round) + i / 4) < static_cast<u32>(atoms);
        u32 pairs[kTerms];
        Numbers::split(pairs, held[round][i / 4], i % 4);
#pragma unroll
        for (int t = 0; t < kTerms; ++t) words[t][i / 4][i % 4] = is_atom ? pairs[t] : 0;
      }
#pragma unroll
      for (int t = 0; t < kTerms; ++t) {
        Ref::Layout::store(tile + t * Ref::kTermBytes, key_of(round), first_dim(), words[t]);
      }
    }
  }
};

// Adds the products to the bias.
DEVICE void add_products(Scores& scores, const OperandTile<Numbers, 1, kDim>& q, const char* keys,
                         float unit) {
#pragma unroll
  for (int step = 0; step < kKeys / kStep; ++step) {
    AccumulatorTile<1, kStep> products;
    mma_nt<false>(products, q, Keys{keys, 0, step * kStep});
#pragma unroll
    for (int e = 0; e < kStepElements; ++e) {
      const float bias = scores.get(0, step * kStepElements + e);
      scores.set(0, step * kStepElements + e,
                 multiply_add(products.get(0, e), unit, bias < kLowestBias ? kLowestBias : bias));
    }
    complete(scores.fragments[0][step * kStep / kMmaN]);
  }
}

// Turns scores into weights, and gives the inverses of their sums.
DEVICE void exponentiate(Scores& scores, float (&inverses)[kRowsPerLane]) {
  float tops[kRowsPerLane];
#pragma unroll
  for (int r = 0; r < kRowsPerLane; ++r) tops[r] = reduce_row(scores, 0, r, Max{});
  scores.map(0, [&](float score, int e) LAMBDA {
    return power_of_2((score - tops[lane_row_of(e)]) * kLog2E) * kLargestWeight;
  });
#pragma unroll
  for (int r = 0; r < kRowsPerLane; ++r) inverses[r] = reciprocal(reduce_row(scores, 0, r, Sum{}));
}

DEVICE AccumulatorTile<1, kDim> weigh_values(const Scores& weights, const char* values) {
  AccumulatorTile<1, kDim> sums = {};
#pragma unroll
  for (int step = 0; step < kKeys / kStep; ++step) {
    OperandTile<Numbers, 1, kStep> some;
    some.set(0, [&](int e) LAMBDA { return weights.get(0, step * kStepElements + e); });
    mma_nn(sums, some, Values{values, 0, step * kStep});
  }
  return sums;
}

DEVICE void run_kernel(const Args& args) {
  constexpr int kHeadBytes = kConfig.head_bytes(), kHeadWaves = kQueries / kMmaM;
  SHARED_MEMORY(shared, kConfig.block_heads * kHeadBytes);

  // The samples of a window are neighbours, so that a cache holds their bias.
  u32 block = block_index();
  const int own_head = wave_index() / kHeadWaves, query = wave_index() % kHeadWaves * kMmaM;
  const int head =
      take(block, kConfig.heads / kConfig.block_heads) * kConfig.block_heads + own_head;
  const int sample = take(block, args.samples), window = take(block, args.windows);
  if (block >= static_cast<u32>(args.batch)) return;
  const BatchIndex at = {0, static_cast<int>(block), sample, head};
  const int given = args.first_keys[at.inner * args.windows + window];
  const int first_key = given < -kKeys ? -kKeys : smaller(given, args.atoms);
  const int first_query = window * kQueries + query;
  char* tile = shared + own_head * kHeadBytes;

  OperandTile<Numbers, 1, kDim> q;
  Scores scores = {};
  const WindowCopy keys(Head(args.k, at), first_key, args.atoms);
  scores.combine(0, Matrix<kF32, kKeys, true>(args.bias, {0, at.inner, window, head}), query,
                 kQueries, [](float /*zero*/, float bias) LAMBDA { return bias; });
  q.load(Head(args.q, at), first_query, args.atoms);
  keys.store<Keys>(tile);
  barrier();

  const WindowCopy values(Head(args.v, at), first_key, args.atoms);
  add_products(scores, q, tile, *args.score_unit * args.scale);
  float inverses[kRowsPerLane];
  exponentiate(scores, inverses);
  barrier();
  values.store<Values>(tile);
  barrier();

  AccumulatorTile<1, kDim> means = weigh_values(scores, tile);
  means.scale(0, inverses);
  means.store(0, Head(args.q, at), first_query, args.atoms);
}
