// Streams tiles from global memory through a ring of stages in shared memory.
//
// A copy has two halves. `fetch` starts the reads: straight into shared memory where the hardware
// can, else into registers, which `commit` converts and writes out one tile's work later.

// Calls visit(round, item) for this thread's share of kItems.
template <int kItems, typename Visit>
DEVICE void for_each_item(Visit visit) {
  const u32 thread = thread_index();
  __builtin_assume(thread < kThreads);
  constexpr int kRounds = ceil_div(kItems, kThreads);
#pragma unroll
  for (int round = 0; round < kRounds; ++round) {
    const u32 item = round * kThreads + thread;
    if ((round + 1) * kThreads <= kItems || item < kItems) visit(round, item);
  }
}

// kPositions positions of one tensor, for all the block's rows.
template <int kPositions, int kUse>
struct TileCopy {
  using Tile = SharedTile<kPositions, kUse>;
  static constexpr int kTermBytes = kConfig.term_bytes(kPositions, kUse);
  static constexpr int kRowBytes = kTerms * kTermBytes;
  static constexpr int kPieces = kPaddedDim / 8, kRowItems = kPositions / kCopyGroup * kPieces;
  static constexpr int kItems = kBlockRows * kRowItems, kRounds = ceil_div(kItems, kThreads);

  Matrix sources[kRounds];
  Run<kStorage, 8> held[kRounds][kCopyGroup];

  static DEVICE int row(u32 item) { return static_cast<int>(item / kRowItems); }
  static DEVICE int position(u32 item) {
    return static_cast<int>(item % kRowItems / kPieces * kCopyGroup);
  }
  static DEVICE int dim(u32 item) { return static_cast<int>(item % kPieces * 8); }

  DEVICE void aim(const Args& args, const View& view, const Plane& plane) {
#pragma unroll
    for (int round = 0; round < kRounds; ++round) {
      const u32 thread = kRowItems % kThreads == 0 ? 0 : thread_index();
      const int r = kBlockRows == 1 ? 0 : row(round * kThreads + thread);
      sources[round] = Matrix(view, later_row(args, plane, r));
    }
  }

  DEVICE void next_row(const View& view) {
#pragma unroll
    for (Matrix& source : sources) source.data += view.row * kElementBytes;
  }

  // Positions past `length` repeat the last one. They get a probability of zero.
  template <bool kEven>
  DEVICE void fetch([[maybe_unused]] char* tiles, int first, int length) {
    for_each_item<kItems>([&](int round, u32 item) LAMBDA {
#pragma unroll
      for (int p = 0; p < kCopyGroup; ++p) {
        const int wanted = first + position(item) + p;
        const int at = kEven ? wanted : smaller(wanted, length - 1);
#if ASYNCHRONOUS
        const bool read = kEvenDim || dim(item) < kHeadDim;
        copy_async(tiles + row(item) * kRowBytes + Tile::offset(position(item), dim(item)),
                   sources[round].address(at, read ? dim(item) : 0), read);
#else
        held[round][p] = sources[round].template load<8>(at, dim(item));
#endif
      }
    });
  }

  DEVICE void commit([[maybe_unused]] char* tiles) const {
#if !ASYNCHRONOUS
    for_each_item<kItems>([&](int round, u32 item) LAMBDA {
      u32 words[kTerms][kCopyGroup][4];
#pragma unroll
      for (int i = 0; i < kCopyGroup * 4; ++i) {
        const Terms<u32> pair = input_pair(held[round][i / 4], i % 4);
#pragma unroll
        for (int t = 0; t < kTerms; ++t) words[t][i / 4][i % 4] = pair.term[t];
      }
#pragma unroll
      for (int t = 0; t < kTerms; ++t) {
        Tile::store(tiles + row(item) * kRowBytes + t * kTermBytes, position(item), dim(item),
                    words[t]);
      }
    });
#endif
  }

  static DEVICE Terms<Operand> over_dim(const char* tile, int position, int dim) {
    Terms<Operand> operand;
#pragma unroll
    for (int t = 0; t < kTerms; ++t) {
      operand.term[t] = Tile::over_dim(tile + t * kTermBytes, position, dim);
    }
    return operand;
  }

  static DEVICE Terms<Operand> over_positions(const char* tile, int position, int dim) {
    Terms<Operand> operand;
#pragma unroll
    for (int t = 0; t < kTerms; ++t) {
      operand.term[t] = Tile::over_positions(tile + t * kTermBytes, position, dim);
    }
    return operand;
  }
};

// The floats that go with each streamed position: the mask of a key, or the statistics of a query.
struct VectorCopy {
  static constexpr int kCount = kConfig.vector_count(), kQuads = kBlockStreamed / 4;
  static constexpr int kRowBytes = kCount * kBlockStreamed * 4;
  static constexpr int kItems = kBlockRows * kCount * kQuads, kRounds = ceil_div(kItems, kThreads);

  const float* sources[kRounds];
  Run<kF32, 4> held[kRounds];

  DEVICE void aim(const Args& args, const void* data, const Planes& planes, const Plane& plane,
                  int length) {
    for_each_item<kItems>([&](int round, u32 item) LAMBDA {
      const Plane row = later_row(args, plane, static_cast<int>(item / kQuads / kCount));
      sources[round] =
          static_cast<const float*>(data) +
          (plane_number(row, planes) * kCount + item / kQuads % kCount) * round_up(length, kStep);
    });
  }

  DEVICE void skip(Offset floats) {
    for_each_item<kItems>([&](int round, u32 /*item*/) LAMBDA { sources[round] += floats; });
  }

  DEVICE void fetch([[maybe_unused]] char* vectors, int first, int length) {
    for_each_item<kItems>([&](int round, u32 item) LAMBDA {
      const float* from = sources[round] + smaller(first + static_cast<int>(item % kQuads) * 4,
                                                   round_up(length, kStep) - 4);
#if ASYNCHRONOUS
      copy_async(vectors + item * 16, from, true);
#else
      held[round].assign(*reinterpret_cast<const Run<kF32, 4>*>(from));
#endif
    });
  }

  DEVICE void commit([[maybe_unused]] char* vectors) const {
#if !ASYNCHRONOUS
    for_each_item<kItems>([&](int round, u32 item) LAMBDA {
      reinterpret_cast<Run<kF32, 4>*>(vectors + item * 16)->assign(held[round]);
    });
#endif
  }

  // For each element of the span at `position`, its float in vector number `which` of one row.
  static DEVICE Fragment load(const char* vectors, int which, int position) {
    Fragment values;
#pragma unroll
    for (int first = 0; first < kPerLane; first += 8) {
      const auto run = *reinterpret_cast<const Run<kF32, kVectorRun>*>(
          vectors +
          (which * kBlockStreamed + position + first * 2 + vector_start(lane_index())) * 4);
#pragma unroll
      for (int i = 0; i < 8; ++i) values[first + i] = run[vector_index(i)];
    }
    return values;
  }
};

// The streamed side of a kernel: two tensors and their vectors.
struct Streams {
  using First = TileCopy<kBlockStreamed, kConfig.first_use()>;
  using Second = TileCopy<kBlockStreamed, kConfig.second_use()>;
  static constexpr int kSecondOffset = kConfig.second_offset();
  static constexpr int kVectorsOffset = kConfig.vectors_offset();
  static constexpr bool kHasVectors = kConfig.kernel == kBackwardKey || !kPairMask;
  static constexpr bool kEven = kConfig.kernel == kBackwardKey ? kEvenQ : kEvenKV;

  First first;
  Second second;
  VectorCopy vectors;

  DEVICE void aim_at_keys(const Args& args, const Plane& plane) {
    first.aim(args, args.k, plane);
    second.aim(args, args.v, plane);
    if constexpr (kHasVectors) {
      vectors.aim(args, args.packed_mask.by_query, args.packed_mask.planes, plane, key_count(args));
    }
  }

  DEVICE void fetch(char* stage, int position, int length) {
    first.fetch<kEven>(stage, position, length);
    second.fetch<kEven>(stage + kSecondOffset, position, length);
    if constexpr (kHasVectors) vectors.fetch(stage + kVectorsOffset, position, length);
  }

  DEVICE void commit(char* stage) const {
    first.commit(stage);
    second.commit(stage + kSecondOffset);
    if constexpr (kHasVectors) vectors.commit(stage + kVectorsOffset);
  }

  static DEVICE const char* first_tile(const char* stage, int row) {
    return stage + row * First::kRowBytes;
  }
  static DEVICE const char* second_tile(const char* stage, int row) {
    return stage + kSecondOffset + row * Second::kRowBytes;
  }
  static DEVICE const char* row_vectors(const char* stage, int row) {
    return stage + kVectorsOffset + row * VectorCopy::kRowBytes;
  }
};

constexpr int kStageBytes = kConfig.stage_bytes(), kSharedBytes = kConfig.shared_bytes();

// Calls work(stage, i) for i below `count`, each once fetch(stage, i) has arrived for all threads.
template <typename Fetch, typename Work>
DEVICE void pipeline(char* shared, [[maybe_unused]] const Streams& streams, int count, Fetch fetch,
                     Work work) {
  int slot = 0;
#if ASYNCHRONOUS
#pragma unroll
  for (int i = 0; i < kStages - 1; ++i) {
    if (i < count) fetch(shared + i * kStageBytes, i);
    commit_copies();
  }
  int free_slot = kStages - 1;
#pragma unroll 1
  for (int i = 0; i < count; ++i) {
    wait_for_copies<kStages - 2>();
    barrier();
    if (i + kStages - 1 < count) fetch(shared + free_slot * kStageBytes, i + kStages - 1);
    commit_copies();
    work(shared + slot * kStageBytes, i);
    free_slot = slot;
    slot = slot + 1 == kStages ? 0 : slot + 1;
  }
#else
  fetch(shared, 0);
#pragma unroll 1
  for (int i = 0; i < count; ++i) {
    if constexpr (kStages == 1) barrier();
    streams.commit(shared + slot * kStageBytes);
    barrier();
    if (i + 1 < count) fetch(shared, i + 1);
    work(shared + slot * kStageBytes, i);
    slot = slot + 1 == kStages ? 0 : slot + 1;
  }
#endif
}

// Streams a whole sequence. Calls step(stage, position in the stage, position in the sequence) for
// every kStep positions, if the wave is `active`. The last tile stops at its last used step.
template <typename Step>
DEVICE void stream_sequence(char* shared, Streams& streams, int length, bool active, Step step) {
  pipeline(
      shared, streams, ceil_div(length, kBlockStreamed),
      [&](char* stage, int tile) LAMBDA { streams.fetch(stage, tile * kBlockStreamed, length); },
      [&](const char* stage, int tile) LAMBDA {
        if (!active) return;
#pragma unroll kStepUnroll
        for (int local = 0; local < kBlockStreamed; local += kStep) {
          const int position = tile * kBlockStreamed + local;
          if (!Streams::kEven && local != 0 && position >= length) break;
          step(stage, local, position);
        }
      });
}
