// The interface of copy_threads.hpp, on Hopper's tensor memory accelerator. The waves share out the
// boxes of a stage, and meet only through a "full" and an "empty" barrier for each stage, so one
// team can run a stage ahead of another.
#if TMA

constexpr int kBlockWaves = kThreads / kWaveSize;

struct Streams {
  static constexpr int kBoxBytes = kBoxPositions * kSlabDims * 2;
  static constexpr int kTensorBoxes = kBlockRows * First::kRowBytes / kBoxBytes;
  static constexpr int kOwnedBoxes = kStagesOwned ? OwnedQ::kRowBytes / kBoxBytes : 0;
  static constexpr int kBoxes = 2 * (kTensorBoxes + kOwnedBoxes),
                       kVectors = kBlockRows * Vectors::kCount;
  static constexpr int kBoxRounds = ceil_div(kBoxes, kBlockWaves),
                       kVectorRounds = ceil_div(kVectors, kBlockWaves);

  struct Box {
    const char* map;
    int offset, dim, position, unit, turn_units;
    bool streamed;
  };

  int wave = wave_index();
  Box boxes[kBoxRounds];
  const float* vectors[kVectorRounds];

  // The first waves take the boxes, and the last take the vectors.
  DEVICE bool has_box(int round) const {
    return kBoxes % kBlockWaves == 0 || round * kBlockWaves + wave < kBoxes;
  }
  DEVICE int vector_number(int round) const { return (round + 1) * kBlockWaves - 1 - wave; }

  DEVICE Streams(const Args& args, const Plane& plane, int block_first_owned) {
#pragma unroll
    for (int round = 0; round < kBoxRounds; ++round) {
      u32 index = round * kBlockWaves + wave;
      Box& box = boxes[round];
      box.streamed = !kStagesOwned || index < 2 * kTensorBoxes;
      if (!box.streamed) index -= 2 * kTensorBoxes;
      box.offset = (box.streamed ? First::kOffset : OwnedQ::kOffset) + index * kBoxBytes;
      box.position = box.streamed ? take(index, kBlockStreamed / kBoxPositions) * kBoxPositions
                                  : take(index, kBlockOwned / kBoxPositions) * kBoxPositions +
                                        block_first_owned;
      box.dim = take(index, ceil_div(kHeadDim, kSlabDims)) * kSlabDims;
      const Plane row = later_row(args, plane, take(index, kBlockRows));
      const bool of_keys = box.streamed != kOwnsKeys, is_second = index != 0;
      const View& view =
          of_keys ? (is_second ? args.v : args.k) : (is_second ? args.grad_ungated : args.q);
      box.map = args.tensor_maps + ((of_keys ? kMapK : kMapQ) + is_second) * kMapBytes;
      box.unit = units(plane_offset(view, row));
      box.turn_units = units(view.row * kBlockRows);
    }
#pragma unroll
    for (int round = 0; round < kVectorRounds; ++round) {
      vectors[round] = Vectors::source(args, plane, smaller(vector_number(round), kVectors - 1));
    }
  }

  static DEVICE int units(Offset elements) {
    return static_cast<int>(static_cast<unsigned long long>(elements) /
                            (kMapUnitBytes / kElementBytes));
  }

  DEVICE void fetch(const Args& args, char* stage, int position, Barrier* full) const {
    if (!elect()) return;
    const int vector_bytes = kEvenStream
                                 ? Vectors::kBytes
                                 : smaller(Vectors::kBytes, (Vectors::length(args) - position) * 4);
    int bytes = 0;
#pragma unroll
    for (int round = 0; round < kBoxRounds; ++round) {
      if (!has_box(round)) break;
      const Box& box = boxes[round];
      copy_box(stage + box.offset, box.map, box.dim, box.position + (box.streamed ? position : 0),
               box.unit, full);
      bytes += kBoxBytes;
    }
#pragma unroll
    for (int round = 0; round < kVectorRounds; ++round) {
      if (vector_number(round) >= kVectors) break;
      copy_bulk(stage + Vectors::kOffset + vector_number(round) * Vectors::kBytes,
                vectors[round] + position, vector_bytes, full);
      bytes += vector_bytes;
    }
    arrive_expecting(full, bytes);
  }

  DEVICE void next_turn(const Args& args) {
#pragma unroll
    for (Box& box : boxes) box.unit = static_cast<int>(static_cast<u32>(box.unit) + box.turn_units);
#pragma unroll
    for (const float*& vector : vectors) vector += Vectors::mask_turn_stride(args);
  }
};

struct Ring {
  struct Cursor {
    int slot, parity;

    DEVICE void advance() {
      if (++slot < kStages) return;
      slot = 0;
      parity ^= 1;
    }
  };

  char* shared;
  Route ahead;
  Cursor put = {0, 1}, get = {0, 0};

  DEVICE Barrier* full(int slot) const {
    return reinterpret_cast<Barrier*>(shared + kStages * kStageBytes) + slot;
  }
  DEVICE Barrier* empty(int slot) const { return full(kStages + slot); }

  DEVICE Ring(const Args& args, char* memory) : shared(memory) {
    // Acquiring a map drops it from the accelerator's cache, so a block does it only once.
    const int wave = wave_index();
    if (wave < (kStagesOwned ? kMapCount : 2) && elect()) {
      acquire_tensor_map(args.tensor_maps + ((kOwnsKeys ? kMapQ : kMapK) + wave) * kMapBytes);
    }
    // One lane of each wave fills a stage. Every thread reads it, and says for itself when it is
    // done.
    if (wave == kBlockWaves - 1 && elect()) {
#pragma unroll
      for (int i = 0; i < 2 * kStages; ++i)
        init_barrier(full(i), i < kStages ? kBlockWaves : kThreads);
    }
    prepare_stages(shared);
    publish_stage();
    barrier();
  }

  DEVICE void fetch(const Args& args, Streams& streams) {
    if (ahead.done()) return;
    wait_for_phase(empty(put.slot), put.parity);
    streams.fetch(args, shared + put.slot * kStageBytes, ahead.position(), full(put.slot));
    put.advance();
    if (ahead.advance()) streams.next_turn(args);
  }

  DEVICE void start(const Args& args, Streams& streams, const Route& route) {
    ahead = route;
    __builtin_assume(route.stages > 0 && route.turns > 0);
#pragma unroll
    for (int i = 0; i < kStages - 1; ++i) fetch(args, streams);
  }

  // A stage is refilled one stage after its use, when the slower teams have most likely left it.
  // With two stages there is no time for that.
  template <typename Masked, typename Work>
  DEVICE void next_stage(const Args& args, Streams& streams, Masked masked, Work work) {
    if constexpr (kStages == 2) fetch(args, streams);
    wait_for_phase(full(get.slot), get.parity);
    const char* stage = shared + get.slot * kStageBytes;
    work(stage, masked(stage));
    arrive(empty(get.slot));
    get.advance();
    if constexpr (kStages > 2) fetch(args, streams);
  }
};
#endif
