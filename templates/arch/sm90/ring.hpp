// A ring of stages on Hopper's tensor memory accelerator. The waves take turns to fetch a stage,
// and meet only through its "full" and "empty" barriers, so one warpgroup can run a stage ahead of
// another.
#include "templates/arch/sm90/tma.hpp"
#include "templates/device/ring.hpp"

#ifdef TMA
template <StageShape kShape, bool kPersistent>
struct StageRing<kShape, kPersistent, Copy::kBulk> {
  using Slot = Stage<kShape>;
  static constexpr int kStageCount = kShape.stages, kRowCount = kShape.rows;
  static constexpr int kThreadCount = kShape.threads, kBlockWaves = kThreadCount / kWaveSize;
  static constexpr int kSlabBoxes = Slot::kPositions / kBoxPositions;
  static constexpr int kRowBoxes = ceil_div(kShape.dim, kSlabDims) * kSlabBoxes;
  static constexpr int kBoxBytes = kBoxPositions * kSlabDims * 2;

  char* shared;
  StageSources from;
  int rows;
  u32 units[2];  // where the first row is in the two tensor maps
  const float* vectors;
  u32 wanted = 0;  // the next stage to fetch, counted over all sets of rows
  RingCursor<kStageCount> get = {0, 0};

  static DEVICE u32 to_units(Offset elements) {
    return static_cast<u32>(static_cast<unsigned long long>(elements) / (kMapUnitBytes / 2));
  }

  DEVICE Barrier* full(int slot) const {
    return reinterpret_cast<Barrier*>(shared + kStageCount * Slot::kBytes) + slot;
  }
  DEVICE Barrier* empty(int slot) const { return full(kStageCount + slot); }

  DEVICE StageRing(char* memory, const StageSources& sources, const BatchIndex& batch, int count)
      : shared(memory),
        from(sources),
        rows(count),
        units{to_units(matrix_offset(from.first, batch)),
              to_units(matrix_offset(from.second, batch))},
        vectors(from.vector(batch, Slot::kVectors, 0)) {
    const int wave = wave_index();
    // Acquiring a map drops it from the accelerator's cache, so a block does it only once.
    if (wave < 2 && elect()) acquire_tensor_map(from.tensor_maps + wave * kMapBytes);
    // One lane fills a stage. Every thread reads it, and says when it is done.
    if (wave == kBlockWaves - 1 && elect()) {
#pragma unroll
      for (int i = 0; i < 2 * kStageCount; ++i) {
        init_barrier(full(i), i < kStageCount ? 1 : kThreadCount);
      }
    }
    Slot::prepare(shared);
    publish_stage();
    barrier();
#pragma unroll
    for (int i = 0; i < kStageCount - 1; ++i) fetch();
  }

  DEVICE void start_copies(int slot, int first_row, int position) const {
    char* stage = shared + slot * Slot::kBytes;
    const int left = (from.padded_length - position) * 4;
    const int vector_bytes = from.even ? Slot::kVectorBytes : smaller(Slot::kVectorBytes, left);
    arrive_expecting(full(slot),
                     kRowCount * (2 * kRowBoxes * kBoxBytes + Slot::kVectors * vector_bytes));
    // Unrolled, this would take the uniform registers that the caller's loop needs.
#pragma unroll 1
    for (int r = 0; r < kRowCount; ++r) {
      const int row = kRowCount == 1 ? first_row : smaller(first_row + r, rows - 1);
#pragma unroll
      for (int i = 0; i < 2 * kRowBoxes; ++i) {
        const int which = i / kRowBoxes, box = i % kRowBoxes;
        const u32 unit = units[which] + row * to_units((which == 0 ? from.first : from.second).row);
        copy_box(stage + ((which * kRowCount + r) * kRowBoxes + box) * kBoxBytes,
                 from.tensor_maps + which * kMapBytes, box / kSlabBoxes * kSlabDims,
                 position + box % kSlabBoxes * kBoxPositions, static_cast<int>(unit), full(slot));
      }
#pragma unroll
      for (int v = 0; v < Slot::kVectors; ++v) {
        copy_bulk(stage + Slot::kVectorsOffset + (r * Slot::kVectors + v) * Slot::kVectorBytes,
                  vectors + times(row, from.vector_row_stride(Slot::kVectors)) +
                      (v * from.padded_length + position),
                  vector_bytes, full(slot));
      }
    }
  }

  DEVICE void fetch() {
    u32 set = wanted, lap = wanted;
    if (__builtin_expect(static_cast<int>(wanted++ % kBlockWaves) != wave_index(), true)) return;
    const int position = take(set, ceil_div(from.length, Slot::kPositions)) * Slot::kPositions;
    const int slot = take(lap, kStageCount), first_row = static_cast<int>(set) * kRowCount;
    if (first_row >= rows) return;
    wait_for_phase(empty(slot), ~lap & 1);
    if (elect()) start_copies(slot, kPersistent ? first_row : 0, position);
  }

  // A stage is refilled one stage after its use, when the slower warpgroups have most likely left
  // it. With two stages there is no time for that.
  template <typename Work>
  DEVICE void next_stage(Work work) {
    if constexpr (kStageCount == 2) fetch();
    wait_for_phase(full(get.slot), get.parity);
    work(Slot{shared + get.slot * Slot::kBytes});
    arrive(empty(get.slot));
    get.advance();
    if constexpr (kStageCount > 2) fetch();
  }
};
#endif
