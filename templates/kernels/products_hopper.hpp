// The interface of products.hpp, on wgmma. Products start here and end at the next wait.

constexpr bool kDotAccumulates = false;
constexpr int kTeamWaves = 4;
constexpr int kOnesOffset = kConfig.ones_offset();

DEVICE void await_products() { wgmma_wait(); }

DEVICE void await(Fragment (&sums)[kTiles]) {
  wgmma_wait();
#pragma unroll
  for (int e = 0; e < kTiles * kPerLane; ++e) pin(sums[e / kPerLane][e % kPerLane]);
}

DEVICE void prepare_stages(char* shared) {
  constexpr int kUnits = kChunk * kSlabDims * 2 / 16;
  if constexpr (RowSums::kByProduct) {
    for_each_item<kStages * kUnits>([&](int /*round*/, u32 item) {
      *reinterpret_cast<Operand*>(shared + item / kUnits * kStageBytes + kOnesOffset +
                                  item % kUnits * 16) = {{kOnes, kOnes, kOnes, kOnes}};
    });
  }
}

DEVICE void publish_stage() { async_proxy_fence(); }

// Where one term of a tile has this position and dimension, from the start of the stage.
template <typename Source>
DEVICE int operand_offset(TileRef tile, int term, int position, int dim) {
  return tile.offset + term * Source::kTermBytes + dim / kSlabDims * Source::Tile::kSlabBytes +
         position * Source::Tile::kPitch + dim % kSlabDims * 2;
}

// Columns from 32 on are read `beyond` bytes further.
DEVICE u32 describe(TileRef tile, u32 offset, u32 beyond = 16) {
  return shared_address(tile.stage) / 16 + (offset / 16 + (beyond / 16 << 16));
}

// Starts the products of kChunks chunks, smallest terms first, since the matrix core truncates as
// it adds. offset(term, chunk) places the streamed operand.
template <int kWidth, bool kTransposed, bool kAccumulate, int kChunks, typename Locate>
DEVICE void start_products(Fragment& sum, const Terms<Operand> (&owned)[kChunks], TileRef tile,
                           Locate offset) {
  bool accumulate = kAccumulate;
#pragma unroll
  for (int i = 0; i < kTerms * kChunks; ++i) {
    const int chunk = i % kChunks;
    for_each_product(kTerms - 1 - i / kChunks, [&](int o, int s) {
      const u32 descriptor = describe(tile, offset(s, chunk));
      if (accumulate) {
        wgmma<kWidth, kTransposed, true>(sum.values, owned[chunk].term[o].words, descriptor);
      } else {
        wgmma<kWidth, kTransposed, false>(sum.values, owned[chunk].term[o].words, descriptor);
      }
      accumulate = true;
    });
  }
}

template <typename Source>
DEVICE void dot(Fragment (&sums)[kTiles], const OwnedRows& owned, TileRef tile, int position) {
  wgmma_fence();
#pragma unroll
  for (int t = 0; t < kTiles; ++t) {
    start_products<kSpan, false, false>(sums[t], owned.chunks[t], tile, [&](int term, int chunk) {
      return operand_offset<Source>(tile, term, position, chunk * kChunk);
    });
  }
  wgmma_commit();
}

template <typename Source, typename... Totals>
DEVICE void add_span(OwnedSums& sums, const Fragment (&weights)[kTiles], TileRef tile, int position,
                     Totals&... totals) {
  constexpr int kChunks = kSpan / kChunk;
  constexpr bool kWithOnes = sizeof...(totals) != 0 && RowSums::kByProduct;
  Terms<Operand> rounded[kTiles][kChunks];
#pragma unroll
  for (int i = 0; i < kTiles * kChunks; ++i) {
    const int t = i / kChunks, chunk = i % kChunks;
    rounded[t][chunk] = to_operand(weights[t], chunk * 8);
    (totals[t].add(weights[t], chunk * 8, rounded[t][chunk].term[0]), ...);
#pragma unroll
    for (int w = 0; w < kTerms * 4; ++w) pin(rounded[t][chunk].term[w / 4].words[w % 4]);
  }

  // Float32 starts from zero and is added in afterwards, which rounds to nearest.
  OwnedSums fresh;
  OwnedSums& target = kTerms == 1 ? sums : fresh;
  wgmma_fence();
#pragma unroll
  for (int i = 0; i < kTiles * kDimSpans; ++i) {
    const int t = i / kDimSpans, span = i % kDimSpans;
    Fragment& sum = target.spans[t][span];
    const auto offset = [&](int term, int chunk) {
      return operand_offset<Source>(tile, term, position + chunk * kChunk, span * kSpan);
    };
    if (kWithOnes && span == 0) {
#pragma unroll
      for (int chunk = 0; chunk < kChunks; ++chunk) {
        (wgmma_with_sums(sum.values, totals[t].partial, rounded[t][chunk].term[0].words,
                         describe(tile, offset(0, chunk), kOnesOffset - offset(0, chunk))),
         ...);
      }
    } else if ((span + 1) * kSpan > kPaddedDim) {
      start_products<kChunk, true, kTerms == 1>(sum, rounded[t], tile, offset);
    } else {
      start_products<kSpan, true, kTerms == 1>(sum, rounded[t], tile, offset);
    }
  }
  wgmma_commit();
  if constexpr (kTerms > 1) {
    wgmma_wait();
#pragma unroll
    for (int i = 0; i < kTiles * kDimChunks * 8; ++i) {
      const int t = i % kTiles, span = i / kTiles / kPerLane, e = i / kTiles % kPerLane;
      pin(fresh.spans[t][span][e]);
      sums.spans[t][span][e] += fresh.spans[t][span][e];
    }
  }
}
