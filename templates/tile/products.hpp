// Products of an owned tile and a streamed one, for matrix instructions that one wave issues and
// whose results it can use at once.
#include <arch/hints>

#include "templates/tile/register_tiles.hpp"

// sum += owned x streamed. Several terms are added smallest first, and apart from `sum`, since
// matrix cores may truncate as they add.
template <int kType, bool kMirrored, int kTermCount>
DEVICE void accumulate(Fragment& sum, const Operand (&owned)[kTermCount],
                       const Operand (&streamed)[kTermCount]) {
  if constexpr (kTermCount == 1) {
    mma<kType>(sum, owned[0], streamed[0]);
  } else {
    Fragment product = {};
#pragma unroll
    for (int order = kTermCount - 1; order >= 0; --order) {
      for_each_product<kMirrored>(
          order, [&](int o, int s) LAMBDA { mma<kType>(product, owned[o], streamed[s]); });
    }
#pragma unroll
    for (int i = 0; i < kPerLane; ++i) sum[i] += product[i];
    if constexpr (kMmaN == kMmaK) complete(sum);
  }
}

// streamed(term, chunk, fragment) loads the other operand.
template <bool kMirrored, typename Sums, typename Owned, typename Load>
DEVICE void multiply_tiles(Sums& sums, const Owned& a, Load streamed) {
  constexpr int kTermCount = Owned::Numbers::kTerms, kCount = Owned::kTileCount;
  begin_products();
#pragma unroll
  for (int chunk = 0; chunk < Owned::kChunks; ++chunk) {
    Operand owned[kCount][kTermCount];
#pragma unroll
    for (int i = 0; i < kCount * kTermCount; ++i) {
      owned[i % kCount][i / kCount] = a.operand(i % kCount, chunk, i / kCount);
    }
#pragma unroll
    for (int f = 0; f < Sums::kFragments; ++f) {
      Operand b[kTermCount];
#pragma unroll
      for (int s = 0; s < kTermCount; ++s) {
        b[s] = streamed(s, chunk, f);
        if constexpr (kArch.doubled_operands && kTermCount == 3) complete(b[s]);
      }
#pragma unroll
      for (int t = 0; t < kCount; ++t) {
        accumulate<Owned::Numbers::kType, kMirrored>(sums.fragments[t][f], owned[t], b);
      }
    }
  }
  constexpr int kOperands = Owned::kChunks * Sums::kFragments * kTermCount;
  end_products<kOperands, kOperands * kCount*(kTermCount + 1) / 2>();
}

// sums = a b^T, or sums += a b^T: the dot products of owned and streamed positions.
template <bool kAccumulate, bool kMirrored = false, typename Sums, typename Owned, typename Ref>
DEVICE void mma_nt(Sums& sums, const Owned& a, const Ref& b) {
  if constexpr (!kAccumulate) sums = {};
  multiply_tiles<kMirrored>(sums, a, [&](int term, int chunk, int f) LAMBDA {
    return Ref::Layout::over_dim(b.term(term), b.position + f * kMmaN, chunk * kMmaK);
  });
}

// sums += a b: the streamed positions, weighted. Given an array of LineSums, adds to that too.
template <int kOnesOffset = 0, typename Sums, typename Owned, typename Ref, typename... Totals>
DEVICE void mma_nn(Sums& sums, Owned& a, const Ref& b, Totals&... totals) {
#pragma unroll
  for (int i = 0; i < Owned::kTileCount * Owned::kChunks; ++i) {
    [[maybe_unused]] const int t = i % Owned::kTileCount, chunk = i / Owned::kTileCount;
    (mma_with_ones<Owned::Numbers::kType>(totals[t].values, a.operand(t, chunk, 0)), ...);
  }
  multiply_tiles<false>(sums, a, [&](int term, int chunk, int f) LAMBDA {
    return Ref::Layout::over_positions(b.term(term), b.position + chunk * kMmaK, f * kMmaN);
  });
}

// Waits until no product but the last kPending reads shared memory or writes a register, and makes
// these sums usable.
template <int kPending = 0, typename... Sums>
DEVICE void mma_wait(Sums&... /*sums*/) {}

// Called by each thread once it has written its part of a stage.
DEVICE void publish_stage() {}

// Called between computing an operand and the products that take it.
template <typename Owned>
DEVICE void publish_operand(Owned& /*a*/) {}

template <int kGroups>
DEVICE bool any_in_warpgroup(bool x) {
  return any_lane(x);
}
