// Streams tiles through a ring of stages in shared memory, with every thread copying a share.
//
// A copy has two halves. `fetch` starts the reads: straight into shared memory where the hardware
// can, else into registers, which `commit` converts and writes out one stage's work later.
#if !TMA

template <typename Target>
struct TileCopy {
  using Tile = typename Target::Tile;
  static constexpr int kPositions = Target::kPositions, kRowBytes = Target::kRowBytes;
  static constexpr int kPieces = kPaddedDim / 8, kRowItems = kPositions / kCopyGroup * kPieces;
  static constexpr int kItems = kBlockRows * kRowItems, kRounds = ceil_div(kItems, kThreads);

  // Whether a source points at the thread's own column. wgmma leaves no registers for that.
  static constexpr bool kSettled = ASYNCHRONOUS && !kIsHopper;

  Matrix sources[kRounds];
  Run<kStorage, 8> held[kRounds][kCopyGroup];

  static DEVICE int row(u32 item) { return static_cast<int>(item / kRowItems); }
  static DEVICE int position(u32 item) {
    return static_cast<int>(item % kRowItems / kPieces * kCopyGroup);
  }
  static DEVICE int dim(u32 item) { return static_cast<int>(item % kPieces * 8); }

  static DEVICE bool is_read(u32 item) { return kEvenDim || dim(item) < kHeadDim; }
  static DEVICE int source_dim(u32 item) { return is_read(item) ? dim(item) : 0; }

  DEVICE void aim(const Args& args, const View& view, const Plane& plane) {
#pragma unroll
    for (int round = 0; round < kRounds; ++round) {
      const u32 thread = kRowItems % kThreads == 0 ? 0 : thread_index();
      const int r = kBlockRows == 1 ? 0 : row(round * kThreads + thread);
      sources[round] = Matrix(view, later_row(args, plane, r));
      if constexpr (kSettled) {
        const u32 item = round * kThreads + thread_index();
        sources[round].data = settled(sources[round].address(0, source_dim(item)));
      }
    }
  }

  DEVICE void next_turn(const View& view) {
#pragma unroll
    for (Matrix& source : sources) source.data += view.row * kBlockRows * kElementBytes;
  }

  // Positions past `length` repeat the last one. They get a probability of zero.
  template <bool kEven>
  DEVICE void fetch([[maybe_unused]] char* stage, int first, int length) {
    for_each_item<kItems>([&](int round, u32 item) LAMBDA {
#pragma unroll
      for (int p = 0; p < kCopyGroup; ++p) {
        const int wanted = first + position(item) + p;
        const int at = kEven ? wanted : smaller(wanted, length - 1);
#if ASYNCHRONOUS
        copy_async(stage + Target::kOffset + row(item) * kRowBytes +
                       Tile::offset(position(item), dim(item)),
                   sources[round].address(at, kSettled ? 0 : source_dim(item)), is_read(item));
#else
        held[round][p] = sources[round].template load<8>(at, dim(item));
#endif
      }
    });
  }

  DEVICE void commit([[maybe_unused]] char* stage) const {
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
        Tile::store(stage + Target::kOffset + row(item) * kRowBytes + t * Target::kTermBytes,
                    position(item), dim(item), words[t]);
      }
    });
#endif
  }
};

struct VectorCopy {
  static constexpr int kQuads = kBlockStreamed / 4, kItems = kBlockRows * Vectors::kCount * kQuads;
  static constexpr int kRounds = kItems == 0 ? 1 : ceil_div(kItems, kThreads);

  const float* sources[kRounds];
  Run<kF32, 4> held[kRounds];

  DEVICE void aim(const Args& args, const Plane& plane) {
    for_each_item<kItems>([&](int round, u32 item) LAMBDA {
      sources[round] = Vectors::source(args, plane, static_cast<int>(item / kQuads));
    });
  }

  DEVICE void skip(int floats) {
    for_each_item<kItems>([&](int round, u32 /*item*/) LAMBDA { sources[round] += floats; });
  }

  DEVICE void fetch([[maybe_unused]] char* stage, int first, int length) {
    for_each_item<kItems>([&](int round, u32 item) LAMBDA {
      const float* from = sources[round] + smaller(first + static_cast<int>(item % kQuads) * 4,
                                                   round_up(length, kStep) - 4);
#if ASYNCHRONOUS
      copy_async(stage + Vectors::kOffset + item * 16, from, true);
#else
      held[round].assign(*reinterpret_cast<const Run<kF32, 4>*>(from));
#endif
    });
  }

  DEVICE void commit([[maybe_unused]] char* stage) const {
#if !ASYNCHRONOUS
    for_each_item<kItems>([&](int round, u32 item) LAMBDA {
      reinterpret_cast<Run<kF32, 4>*>(stage + Vectors::kOffset + item * 16)->assign(held[round]);
    });
#endif
  }
};

// All that goes into a stage, for the block whose first row is `plane`.
struct Streams {
  TileCopy<First> first;
  TileCopy<Second> second;
  VectorCopy vectors;
  TileCopy<OwnedQ> q;
  TileCopy<OwnedGrad> grad;
  int first_owned;

  DEVICE Streams(const Args& args, const Plane& plane, int block_first_owned)
      : first_owned(block_first_owned) {
    first.aim(args, kOwnsKeys ? args.q : args.k, plane);
    second.aim(args, kOwnsKeys ? args.grad_ungated : args.v, plane);
    vectors.aim(args, plane);
    if constexpr (kStagesOwned) {
      q.aim(args, args.q, plane);
      grad.aim(args, args.grad_ungated, plane);
    }
  }

  DEVICE void fetch(const Args& args, char* stage, int position) {
    const int length = kOwnsKeys ? query_count(args) : key_count(args);
    first.fetch<kEvenStream>(stage, position, length);
    second.fetch<kEvenStream>(stage, position, length);
    vectors.fetch(stage, position, length);
    if constexpr (kStagesOwned) {
      q.fetch<kEvenQ>(stage, first_owned, query_count(args));
      grad.fetch<kEvenQ>(stage, first_owned, query_count(args));
    }
  }

  DEVICE void commit(char* stage) const {
    first.commit(stage);
    second.commit(stage);
    vectors.commit(stage);
  }

  DEVICE void next_turn(const Args& args) {
    first.next_turn(args.k);
    second.next_turn(args.v);
    vectors.skip(Vectors::mask_turn_stride(args));
    if constexpr (kStagesOwned) {
      q.next_turn(args.q);
      grad.next_turn(args.grad_ungated);
    }
  }
};

// A block follows a route by calling start(), then next_stage() once for each of its stages.
// Between two routes it must pass a barrier.
struct Ring {
  char* shared;
  Route ahead;
  int slot;

  DEVICE Ring(const Args& /*args*/, char* memory) : shared(memory) { prepare_stages(shared); }

  DEVICE void fetch(const Args& args, Streams& streams, int to_slot) {
    if (!ahead.done()) {
      streams.fetch(args, shared + to_slot * kStageBytes, ahead.position());
      if (ahead.advance()) streams.next_turn(args);
    }
#if ASYNCHRONOUS
    commit_copies();
#endif
  }

  DEVICE void start(const Args& args, Streams& streams, const Route& route) {
    ahead = route;
    slot = 0;
    __builtin_assume(route.stages > 0 && route.turns > 0);
#pragma unroll
    for (int i = 0; i < (ASYNCHRONOUS ? kStages - 1 : 1); ++i) fetch(args, streams, i);
  }

  // Calls work(stage, masked(stage)) once the stage has arrived.
  template <typename Masked, typename Work>
  DEVICE void next_stage(const Args& args, Streams& streams, Masked masked, Work work) {
    char* stage = shared + slot * kStageBytes;
#if ASYNCHRONOUS
    wait_for_copies<kStages - 2>();
#else
    if constexpr (kStages == 1) barrier();
    streams.commit(stage);
#endif
    publish_stage();
    barrier();
    const bool has_mask = masked(stage);
    fetch(args, streams, (slot == 0 ? kStages : slot) - 1);
    work(stage, has_mask);
    slot = slot + 1 == kStages ? 0 : slot + 1;
  }
};
#endif
