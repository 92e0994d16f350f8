// One short kernel for each call of the tile library. A block is the waves that multiply together.
// The tests put this file after args.hpp and the library.

constexpr int kBlockRows = kWarpgroupWaves * kTiles * kMmaM;

DEVICE int first_row(int tile = 0) { return (wave_index() * kTiles + tile) * kMmaM; }

template <int kType, int kColumns, bool kAligned = true>
DEVICE Matrix<kType, kColumns, kAligned> matrix(const MatrixArg& arg) {
  return {{.data = arg.data, .position = arg.row_stride, .column = arg.column_stride}, {}};
}

template <int kColumns, int kType = kF32, bool kAligned = true>
DEVICE AccumulatorTile<kTiles, kColumns> load_tiles(const MatrixArg& from) {
  AccumulatorTile<kTiles, kColumns> tiles = {};
  for (int t = 0; t < kTiles; ++t) {
    tiles.combine(t, matrix<kType, kColumns, kAligned>(from), first_row(t), from.rows,
                  [](float /*zero*/, float x) { return x; });
  }
  return tiles;
}

template <int kType = kF32, bool kAligned = true, int kColumns>
DEVICE void store_tiles(const AccumulatorTile<kTiles, kColumns>& tiles, const MatrixArg& to) {
  for (int t = 0; t < kTiles; ++t) {
    tiles.store(t, matrix<kType, kColumns, kAligned>(to), first_row(t), to.rows);
  }
}

// Copies a matrix to shared memory as terms of the format F, and moves `shared` past it.
template <typename F, int kStorage, int kPositions, int kDim, int kUse>
DEVICE auto to_shared(char*& shared, const MatrixArg& from) {
  constexpr TileShape kShape = {kArch, kPositions, kDim, F::kTerms, kUse};
  constexpr int kPieces = kShape.padded_dim() / 8;
  using Ref = SharedRef<kShape>;
  for_each_item<kPositions / kCopyGroup * kPieces, THREADS>([&](int /*round*/, int item) {
    const int position = item / kPieces * kCopyGroup, dim = item % kPieces * 8;
    u32 words[F::kTerms][kCopyGroup][4];
    for (int i = 0; i < kCopyGroup * 4; ++i) {
      const int row = smaller(position + i / 4, from.rows - 1);
      u32 pairs[F::kTerms];
      F::split(pairs, matrix<kStorage, kDim>(from).template load<8>(row, dim), i % 4);
      for (int t = 0; t < F::kTerms; ++t) words[t][i / 4][i % 4] = pairs[t];
    }
    for (int t = 0; t < F::kTerms; ++t) {
      Ref::Layout::store(shared + t * Ref::kTermBytes, position, dim, words[t]);
    }
  });
  publish_stage();
  barrier();
  const Ref ref = {shared, 0, 0};
  shared += round_up(F::kTerms * Ref::kTermBytes, 1024);
  return ref;
}

// out += a b^T. The owned operand is one that stays in registers.
template <typename F, int kStorage>
DEVICE void product_nt(const Args& args, char* shared) {
  OperandTile<F, kTiles, kPadded, true> a;
  a.load(matrix<kStorage, kPadded>(args.a), first_row(), args.a.rows);
  const auto b = to_shared<F, kStorage, kWide, kPadded, kOverDim>(shared, args.b);
  auto sums = load_tiles<kWide>(args.out);
  publish_operand(a);
  mma_nt<true>(sums, a, b);
  mma_wait(sums);
  store_tiles(sums, args.out);
}

// out = a b^T, with both in shared memory.
DEVICE void product_nt_from_shared(const Args& args, char* shared) {
  using F = Format<kF16, 1>;
  auto staged = to_shared<F, kF16, kBlockRows, kPadded, kOverDim>(shared, args.a);
  const auto b = to_shared<F, kF16, kWide, kPadded, kOverDim>(shared, args.b);
  staged.position = first_row();
  OperandTile<F, kTiles, kPadded, true> a;
  a.load_shared(staged);
  auto sums = load_tiles<kWide>(args.out);
  publish_operand(a);
  mma_nt<false>(sums, a, b);
  mma_wait(sums);
  store_tiles(sums, args.out);
}

// out += a b, where a was the result of other work, as attention's weights are.
template <typename F, int kStorage, int kUse>
DEVICE void product_nn(const Args& args, char* shared) {
  const auto computed = load_tiles<kDepth, kStorage>(args.a);
  OperandTile<F, kTiles, kDepth> a;
  for (int t = 0; t < kTiles; ++t) a.set(t, [&](int e) { return computed.get(t, e); });
  const auto b = to_shared<F, kStorage, kDepth, kPadded, kUse>(shared, args.b);
  auto sums = load_tiles<kPadded>(args.out);
  mma_nn(sums, a, b);
  mma_wait(sums);
  store_tiles(sums, args.out);
}

// out += a^T b. On AMD, three terms of kOverBoth take the path that has no transposed copy.
template <typename F, int kStorage, int kUse>
DEVICE void product_tn(const Args& args, char* shared) {
  const auto a = to_shared<F, kStorage, kDepth, kBlockRows + kMmaK, kUse>(shared, args.a);
  const auto b = to_shared<F, kStorage, kDepth, kPadded, kUse>(shared, args.b);
  auto sums = load_tiles<kPadded>(args.out);
  mma_tn<F, kDepth>(sums, a, first_row(), b);
  store_tiles(sums, args.out);
}

// Each element of out gets result(a's tiles, tile, element), so every lane's result is seen.
template <typename Result>
DEVICE void map_tiles(const Args& args, Result result) {
  auto x = load_tiles<kPadded>(args.a), out = x;
  for (int t = 0; t < kTiles; ++t) {
    x.map(t, [](float value, int e) {
      return streamed_index(lane_index(), e) < kPadded ? value : 1e9f;
    });
  }
  for (int t = 0; t < kTiles; ++t) out.map(t, [&](float, int e) { return result(x, t, e); });
  store_tiles(out, args.out);
}

template <typename Op>
DEVICE void reduce_rows(const Args& args) {
  map_tiles(args, [](auto& x, int t, int e) { return reduce_row(x, t, lane_row_of(e), Op{}); });
}

template <typename Op>
DEVICE void reduce_columns(const Args& args) {
  const int rows = args.a.rows - first_row();
  map_tiles(args, [&](auto& x, int /*tile*/, int e) { return reduce_column(x, e, rows, Op{}); });
}

// A wave takes whole rows, of one column for each lane.
template <float (*kReduce)(float)>
DEVICE void reduce_by_waves(const Args& args) {
  for (int row = wave_index(); row < args.a.rows; row += kWarpgroupWaves) {
    const float x = static_cast<float*>(args.a.data)[row * args.a.row_stride + lane_index()];
    static_cast<float*>(args.out.data)[row * args.out.row_stride + lane_index()] = kReduce(x);
  }
}

DEVICE void standardise(const Args& args) {
  auto x = load_tiles<kWide>(args.a);
  for (int t = 0; t < kTiles; ++t) {
    const auto for_each_element = [&](auto visit) {
      for (int e = 0; e < x.kElements; ++e) visit(e, x.get(t, e));
    };
    const RowStatistics<kWide> statistics(for_each_element, 0.25f);
    x.map(t, [&](float value, int e) { return statistics.standardise(e, value); });
  }
  store_tiles(x, args.out);
}

DEVICE void run_kernel(const Args& args) {
  SHARED_MEMORY(shared, SHARED_BYTES);
  using F16 = Format<kF16, 1>;
  using ThreeTerms = Format<kBF16, 3>;
  switch (args.kernel) {
    case Kernel::kStoreF32:
      return store_tiles<kF32>(load_tiles<kPadded, kBF16>(args.a), args.out);
    case Kernel::kStoreF16:
      return store_tiles<kF16>(load_tiles<kPadded>(args.a), args.out);
    case Kernel::kStoreBF16:
      return store_tiles<kBF16>(load_tiles<kWide>(args.a), args.out);
    case Kernel::kStoreStrided:
      return store_tiles<kBF16, false>(load_tiles<kPadded - 3, kF16, false>(args.a), args.out);
    case Kernel::kNtF16:
      return product_nt<F16, kF16>(args, shared);
    case Kernel::kNtBF16:
      return product_nt<Format<kBF16, 1>, kBF16>(args, shared);
    case Kernel::kNtTwoTerms:
      return product_nt<Format<kBF16, 2>, kF32>(args, shared);
    case Kernel::kNtThreeTerms:
      return product_nt<ThreeTerms, kF32>(args, shared);
    case Kernel::kNtFromShared:
      return product_nt_from_shared(args, shared);
    case Kernel::kNnF16:
      return product_nn<F16, kF16, kOverPositions>(args, shared);
    case Kernel::kNnThreeTerms:
      return product_nn<ThreeTerms, kF32, kOverBoth>(args, shared);
    case Kernel::kTnF16:
      return product_tn<F16, kF16, kOverPositions>(args, shared);
    case Kernel::kTnThreeTerms:
      return product_tn<ThreeTerms, kF32, kOverBoth>(args, shared);
    case Kernel::kRowSum:
      return reduce_rows<Sum>(args);
    case Kernel::kRowMax:
      return reduce_rows<Max>(args);
    case Kernel::kColumnSum:
      return reduce_columns<Sum>(args);
    case Kernel::kColumnMax:
      return reduce_columns<Max>(args);
    case Kernel::kWaveSum:
      return reduce_by_waves<wave_sum>(args);
    case Kernel::kWaveMax:
      return reduce_by_waves<wave_max>(args);
    case Kernel::kSumOf8Lanes:
      return reduce_by_waves<wave_sum<8>>(args);
    case Kernel::kSumOf16Lanes:
      return reduce_by_waves<wave_sum<16>>(args);
    case Kernel::kSumOf32Lanes:
      return reduce_by_waves<wave_sum<32>>(args);
    case Kernel::kStandardise:
      return standardise(args);
  }
}
