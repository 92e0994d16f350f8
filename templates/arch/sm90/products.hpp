// The interface of tile/products.hpp, on wgmma. Products start here and end at a wait.
#include "templates/arch/sm90/wgmma.hpp"
#include "templates/tile/register_tiles.hpp"

template <typename Sums>
DEVICE void pin_sums(Sums& sums) {
#pragma unroll
  for (auto& tile : sums.fragments) {
#pragma unroll
    for (int e = 0; e < Sums::kElements; ++e) pin(tile[e / kPerLane][e % kPerLane]);
  }
}

template <int kPending = 0, typename... Sums>
DEVICE void mma_wait(Sums&... sums) {
  wgmma_wait<kPending>();
  (pin_sums(sums), ...);
}

DEVICE void publish_stage() { async_proxy_fence(); }

template <typename Owned>
DEVICE void publish_operand(Owned& a) {
  a.for_each_word([](u32& pair) { pin(pair); });
}

// Where one term of a tile has this position and dimension, in 16 bytes from the start of the
// stage. The parts are divided one by one, so that the compiler can fold those that are constant.
template <typename Ref>
DEVICE int operand_offset(const Ref& b, int term, int position, int dim) {
  const int fixed = term * Ref::kTermBytes + dim / kAtomDims * Ref::Layout::kAtomBytes;
  return (b.offset >> 4) + (fixed + dim % kAtomDims * 2) / 16 +
         (b.position + position) * (Ref::Layout::kPitch / 16);
}

// Columns from 32 on are read `beyond` further.
DEVICE u32 describe(const char* stage, u32 offset, u32 beyond = 1) {
  return shared_address(stage) / 16 + offset + beyond * 0x10000;
}

// Starts the products of one tile of `a`, smallest terms first, since the matrix core truncates as
// it adds. offset(term, chunk) places the streamed operand.
template <int kWidth, bool kTransposed, bool kMirrored, typename Owned, typename Locate>
DEVICE void start_products(Fragment* sums, bool accumulate, const Owned& a, int tile,
                           const char* stage, Locate offset) {
  constexpr int kType = Owned::Numbers::kType, kTermCount = Owned::Numbers::kTerms;
#pragma unroll
  for (int i = 0; i < kTermCount * Owned::kChunks; ++i) {
    const int chunk = i % Owned::kChunks;
    for_each_product<kMirrored>(kTermCount - 1 - i / Owned::kChunks, [&](int o, int s) {
      const u32 *words = a.words[tile][chunk][o], descriptor = describe(stage, offset(s, chunk));
      float *first = sums[0].values, *last = sums[(kWidth - 1) / kMmaN].values;
      if (accumulate) {
        wgmma<kType, kWidth, kTransposed, true>(first, last, words, descriptor);
      } else {
        wgmma<kType, kWidth, kTransposed, false>(first, last, words, descriptor);
      }
      accumulate = true;
    });
  }
}

template <bool kAccumulate, bool kMirrored = false, typename Sums, typename Owned, typename Ref>
DEVICE void mma_nt(Sums& sums, const Owned& a, const Ref& b) {
  if constexpr (kAccumulate) pin_sums(sums);
  wgmma_fence();
  constexpr int kAtOnce = 2 - Sums::kFragments % 2;
#pragma unroll
  for (int i = 0; i < Owned::kTileCount * Sums::kFragments; i += kAtOnce) {
    const int t = i / Sums::kFragments, f = i % Sums::kFragments;
    start_products<kAtOnce * kMmaN, false, kMirrored>(
        &sums.fragments[t][f], kAccumulate, a, t, b.stage,
        [&](int term, int chunk) { return operand_offset(b, term, f * kMmaN, chunk * kMmaK); });
  }
  wgmma_commit();
}

// The totals need a tile of ones, at kOnesOffset in the stage.
template <int kOnesOffset = 0, typename Sums, typename Owned, typename Ref, typename... Totals>
DEVICE void mma_nn(Sums& sums, Owned& a, const Ref& b, Totals&... totals) {
  constexpr int kTermCount = Owned::Numbers::kTerms, kCount = Owned::kTileCount;
  publish_operand(a);
  // Float32 starts from zero and is added in afterwards, which rounds to nearest.
  constexpr bool kApart = kTermCount == 3;
  Sums fresh;
  wgmma_fence();
#pragma unroll
  for (int i = 0; i < kCount * Sums::kFragments; ++i) {
    const int t = i / Sums::kFragments, f = i % Sums::kFragments;
    Fragment& sum = (kApart ? fresh : sums).fragments[t][f];
    const auto offset = [&](int term, int chunk) {
      return operand_offset(b, term, chunk * kMmaK, f * kMmaN);
    };
    if (sizeof...(totals) != 0 && f == 0) {
#pragma unroll
      for (int chunk = 0; chunk < Owned::kChunks; ++chunk) {
        (wgmma_with_sums<Owned::Numbers::kType>(
             sum.values, totals[t].values, a.words[t][chunk][0],
             describe(b.stage, offset(0, chunk), kOnesOffset / 16 - offset(0, chunk))),
         ...);
      }
    } else if ((f + 1) * kPerLane > Sums::kElements) {
      start_products<kMmaK, true, false>(&sum, !kApart, a, t, b.stage, offset);
    } else {
      start_products<kMmaN, true, false>(&sum, !kApart, a, t, b.stage, offset);
    }
  }
  wgmma_commit();
  if constexpr (kApart) {
    mma_wait(fresh);
#pragma unroll
    for (int t = 0; t < kCount; ++t)
      sums.map(t, [&](float x, int e) { return x + fresh.get(t, e); });
  }
}
