// The two products that attention is made of, for matrix instructions that one wave issues and
// whose results it can use at once. products_hopper.hpp has the same interface.

// Whether dot() adds to its fragments. If not, it overwrites them.
constexpr bool kDotAccumulates = true;

// The waves that must take the same path through the products.
constexpr int kTeamWaves = 1;

// sum += owned x streamed. Several terms are added smallest first, and apart from `sum`, since
// matrix cores may truncate as they add.
DEVICE void accumulate(Fragment& sum, const Terms<Operand>& owned, const Terms<Operand>& streamed) {
  if constexpr (kTerms == 1) {
    multiply(sum, owned.term[0], streamed.term[0]);
  } else {
    Fragment product = {};
#pragma unroll
    for (int order = kTerms - 1; order >= 0; --order) {
      for_each_product(
          order, [&](int o, int s) LAMBDA { multiply(product, owned.term[o], streamed.term[s]); });
    }
#pragma unroll
    for (int i = 0; i < kPerLane; ++i) sum[i] += product[i];
    if constexpr (kConfig.layer == kRdna3) hold_back_loads();
  }
}

// The dot products of the owned positions with one span of a streamed tile.
template <typename Source>
DEVICE void dot(Fragment (&sums)[kTiles], const OwnedRows& owned, TileRef tile, int position) {
#pragma unroll
  for (int chunk = 0; chunk < kDimChunks; ++chunk) {
    Terms<Operand> operand;
#pragma unroll
    for (int s = 0; s < kTerms; ++s) {
      operand.term[s] = Source::Tile::over_dim(tile.stage + tile.offset + s * Source::kTermBytes,
                                               position, chunk * kChunk);
    }
#pragma unroll
    for (int t = 0; t < kTiles; ++t) accumulate(sums[t], owned.chunks[t][chunk], operand);
  }
}

// Adds one span of a streamed tile to `sums`, with these weights, and the weights to any `totals`.
template <typename Source, typename... Totals>
DEVICE void add_span(OwnedSums& sums, const Fragment (&weights)[kTiles], TileRef tile, int position,
                     Totals&... totals) {
#pragma unroll
  for (int first = 0; first < kPerLane; first += 8) {
    Terms<Operand> rounded[kTiles];
#pragma unroll
    for (int t = 0; t < kTiles; ++t) {
      rounded[t] = to_operand(weights[t], first);
      (totals[t].add(weights[t], first, rounded[t].term[0]), ...);
    }
#pragma unroll
    for (int span = 0; span < kDimSpans; ++span) {
      Terms<Operand> operand;
#pragma unroll
      for (int s = 0; s < kTerms; ++s) {
        operand.term[s] = Source::Tile::over_positions(
            tile.stage + tile.offset + s * Source::kTermBytes, position + first * 2, span * kSpan);
      }
#pragma unroll
      for (int t = 0; t < kTiles; ++t) accumulate(sums.spans[t][span], rounded[t], operand);
    }
  }
}

// Makes the results of dot() usable.
DEVICE void await(Fragment (& /*sums*/)[kTiles]) {}

// Waits until no product reads shared memory or writes a register.
DEVICE void await_products() {}

// Called once before the first stage is filled, and by each thread once its part of a stage is.
DEVICE void prepare_stages(char* /*shared*/) {}
DEVICE void publish_stage() {}
