// What one stage of shared memory holds, and where. See Config for the sizes.

constexpr int kStageBytes = kConfig.stage_bytes(), kSharedBytes = kConfig.shared_bytes();
constexpr bool kOwnsKeys = kConfig.kernel == kBackwardKey;
constexpr bool kEvenStream = kOwnsKeys ? kEvenQ : kEvenKV;

// One row's tile. The offset is kept apart because it is mostly a constant.
struct TileRef {
  const char* stage;
  int offset;
};

// kPositions positions of one tensor, for each of the block's rows.
template <int kPositionCount, int kUse, int kStart>
struct Staged {
  using Tile = SharedTile<kPositionCount, kUse>;
  static constexpr int kPositions = kPositionCount, kOffset = kStart;
  static constexpr int kTermBytes = kConfig.term_bytes(kPositions, kUse);
  static constexpr int kRowBytes = kTerms * kTermBytes;

  static DEVICE TileRef of_row(const char* stage, int row) {
    return {stage, kOffset + row * kRowBytes};
  }
};

// k and v, or q and its gradient if keys are owned.
using First = Staged<kBlockStreamed, kConfig.first_use(), 0>;
using Second = Staged<kBlockStreamed, kConfig.second_use(), kConfig.second_offset()>;

// The bias gradient's owned q and gradient, which change with every stage.
constexpr bool kStagesOwned = kConfig.stages_owned();
using OwnedQ = Staged<kBlockOwned, kOverDim, kConfig.owned_offset()>;
using OwnedGrad = Staged<kBlockOwned, kOverDim, OwnedQ::kOffset + OwnedQ::kRowBytes>;

// The floats that go with each streamed position: the mask of a key, or the statistics of a query.
struct Vectors {
  static constexpr int kCount = kOwnsKeys || !kPairMask ? kConfig.vector_count() : 0;
  static constexpr int kOffset = kConfig.vectors_offset(), kBytes = kBlockStreamed * 4;

  static DEVICE int length(const Args& args) {
    return round_up(kOwnsKeys ? query_count(args) : key_count(args), kStep);
  }

  // Where the block's vector number `index` is in global memory.
  static DEVICE const float* source(const Args& args, const Plane& block_plane, int index) {
    constexpr int kPerRow = kConfig.vector_count();
    const Plane plane = later_row(args, block_plane, index / kPerRow);
    const Offset number =
        kOwnsKeys ? plane_number(plane, args) : plane_number(plane, args.packed_mask.planes);
    const void* data = kOwnsKeys ? args.query_stats : args.packed_mask.by_query;
    return static_cast<const float*>(data) + (number * kPerRow + index % kPerRow) * length(args);
  }

  // The floats from a row's mask to that of the next turn.
  static DEVICE int mask_turn_stride(const Args& args) {
    const Planes& planes = args.packed_mask.planes;
    return planes.rows > 1 ? kBlockRows * planes.heads * length(args) : 0;
  }

  static DEVICE const char* of_row(const char* stage, int row) {
    return stage + kOffset + row * kCount * kBytes;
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

// The stages that a block has yet to fetch. Each turn has the same positions, of the next rows.
struct Route {
  static constexpr bool kHasTurns = kConfig.walks() || kConfig.kernel == kBackwardBias;

  int first, stages, turns;
  int stage = 0;

  DEVICE bool done() const { return kHasTurns ? turns == 0 : stage >= stages; }
  DEVICE int position() const { return first + stage * kBlockStreamed; }

  // Returns whether the next stage begins a turn.
  DEVICE bool advance() {
    if (++stage < stages || !kHasTurns) return false;
    stage = 0;
    --turns;
    return true;
  }
};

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
