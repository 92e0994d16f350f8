// A ring of stages on Hopper's tensor memory accelerator. The waves share out the boxes of a stage,
// and meet only through a "full" and an "empty" barrier for each stage, so one warpgroup can run a
// stage ahead of another.
#include "templates/arch/sm90/tma.hpp"
#include "templates/pipeline/stage_ring.hpp"

#ifdef TMA
template <StageShape kShape, bool kPersistent>
struct StageRing<kShape, kPersistent, Copy::kBulk> {
  using Slot = Stage<kShape>;
  static constexpr int kStageCount = kShape.stages, kRowCount = kShape.rows;
  static constexpr int kThreadCount = kShape.threads, kBlockWaves = kThreadCount / kWaveSize;
  static constexpr int kAtoms = ceil_div(kShape.dim, kAtomDims);
  static constexpr int kAtomBoxes = Slot::kPositions / kBoxPositions;
  static constexpr int kBoxes = 2 * kRowCount * kAtoms * kAtomBoxes;
  static constexpr int kBoxBytes = kBoxPositions * kAtomDims * 2;
  static constexpr int kVectors = kRowCount * Slot::kVectors;
  static constexpr int kBoxRounds = ceil_div(kBoxes, kBlockWaves);
  static constexpr int kVectorRounds = ceil_div(kVectors, kBlockWaves);

  struct Box {
    int dim, position, row;
    bool is_second;
  };

  char* shared;
  StageSources from;
  Route<kRowCount, Slot::kPositions> route;
  u32 used = 0;  // stages so far; one number for both ends of the ring spares registers
  u32 wave = from.wave;
  u32 units[kBoxRounds];
  const float* vectors[kVectorRounds];

  // The first waves take the boxes, and the last take the vectors.
  DEVICE u32 box_number(int round) const { return round * kBlockWaves + wave; }
  DEVICE int vector_number(int round) const { return (round + 1) * kBlockWaves - 1 - wave; }
  DEVICE Box box(int round) const {
    u32 number = box_number(round);
    const int position = take(number, kAtomBoxes) * kBoxPositions;
    const int dim = take(number, kAtoms) * kAtomDims, row = take(number, kRowCount);
    return {dim, position, row, number != 0};
  }
  static DEVICE u32 to_units(Offset elements) {
    return static_cast<u32>(static_cast<unsigned long long>(elements) / (kMapUnitBytes / 2));
  }

  DEVICE Barrier* full(int slot) const {
    return reinterpret_cast<Barrier*>(shared + kStageCount * Slot::kBytes) + slot;
  }
  DEVICE Barrier* empty(int slot) const { return full(kStageCount + slot); }

  DEVICE StageRing(char* memory, const StageSources& sources, const BatchIndex& batch, int rows)
      : shared(memory), from(sources), route{rows} {
    // Acquiring a map drops it from the accelerator's cache, so a block does it only once.
    if (wave < 2 && elect()) acquire_tensor_map(from.tensor_maps + wave * kMapBytes);
    // One lane of each wave fills a stage. Every thread reads it, and says when it is done.
    if (wave == kBlockWaves - 1 && elect()) {
#pragma unroll
      for (int i = 0; i < 2 * kStageCount; ++i) {
        init_barrier(full(i), i < kStageCount ? kBlockWaves : kThreadCount);
      }
    }
    Slot::prepare(shared);
    publish_stage();
    barrier();
#pragma unroll
    for (int round = 0; round < kBoxRounds; ++round) {
      const View& view = box(round).is_second ? from.second : from.first;
      units[round] = to_units(matrix_offset(view, route.batch_of(batch, box(round).row)));
    }
#pragma unroll
    for (int round = 0; round < kVectorRounds; ++round) {
      const u32 number = vector_number(round);
      vectors[round] = from.vector(route.batch_of(batch, number / Slot::kVectors), Slot::kVectors,
                                   number % Slot::kVectors);
    }
    __builtin_assume(rows > 0);
#pragma unroll
    for (int i = 0; i < kStageCount - 1; ++i) fetch(i);
  }

  DEVICE void start_copies(char* stage, Barrier* arrived) const {
    const int left = (from.padded_length - route.position) * 4;
    const int vector_bytes = from.even ? Slot::kVectorBytes : smaller(Slot::kVectorBytes, left);
    int bytes = 0;
#pragma unroll
    for (int round = 0; round < kBoxRounds; ++round) {
      if (kBoxes % kBlockWaves != 0 && box_number(round) >= kBoxes) break;
      const Box b = box(round);
      copy_box(stage + box_number(round) * kBoxBytes, from.tensor_maps + b.is_second * kMapBytes,
               b.dim, route.position + b.position, static_cast<int>(units[round]), arrived);
      bytes += kBoxBytes;
    }
#pragma unroll
    for (int round = 0; round < kVectorRounds; ++round) {
      if (vector_number(round) >= kVectors) break;
      copy_bulk(stage + Slot::kVectorsOffset + vector_number(round) * Slot::kVectorBytes,
                vectors[round] + route.position, vector_bytes, arrived);
      bytes += vector_bytes;
    }
    arrive_expecting(arrived, bytes);
  }

  DEVICE RingCursor<kStageCount> cursor(int ahead) const {
    u32 lap = used + ahead;
    const int slot = take(lap, kStageCount);
    return {slot, static_cast<int>(lap & 1)};
  }

  DEVICE void fetch(int ahead) {
    if (route.done()) return;
    const auto put = cursor(ahead);
    wait_for_phase(empty(put.slot), put.parity ^ 1);
    if (elect()) start_copies(shared + put.slot * Slot::kBytes, full(put.slot));
    if (!route.advance(from.length) || !kPersistent) return;
#pragma unroll
    for (int round = 0; round < kBoxRounds; ++round) {
      const View& view = box(round).is_second ? from.second : from.first;
      if (route.has_row(box(round).row)) units[round] += to_units(view.row * kRowCount);
    }
#pragma unroll
    for (int round = 0; round < kVectorRounds; ++round) {
      if (!route.has_row(vector_number(round) / Slot::kVectors)) break;
      vectors[round] += kRowCount * from.vector_row_stride(Slot::kVectors);
    }
  }

  // A stage is refilled one stage after its use, when the slower warpgroups have most likely left
  // it. With two stages there is no time for that.
  template <typename Work>
  DEVICE void next_stage(Work work) {
    if constexpr (kStageCount == 2) fetch(1);
    const auto get = cursor(0);
    wait_for_phase(full(get.slot), get.parity);
    work(Slot{shared + get.slot * Slot::kBytes});
    arrive(empty(get.slot));
    if constexpr (kStageCount > 2) fetch(kStageCount - 1);
    ++used;
  }
};
#endif
