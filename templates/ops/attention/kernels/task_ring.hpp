// The ring of the staged forward pass. A task is some rows of one head, at one place along the
// queries. It takes one slot for its queries, and then one for each stage of its keys.
//
//   slot:  | stage of k, v and the masks, as in every ring | area: the queries, or the bias |
#include "templates/arch/sm90/shared_wgmma.hpp"
#include "templates/arch/sm90/tma.hpp"
#include "templates/ops/attention/kernels/work_tile.hpp"

constexpr int kSlots = kConfig.stages, kGroupQueries = kWarpgroupWaves * kMmaM;
constexpr int kQueryGroups = kWaves / kWarpgroupWaves;
constexpr int kBoxBytes = kBoxPositions * kAtomDims * 2;
constexpr int kStepBiasBytes = kGroupQueries * kStep * 4;  // of a warpgroup
constexpr int kGroupBiasBytes = kConfig.steps * kStepBiasBytes;

struct Task {
  BatchIndex batch;  // of the first row
  int rows;          // 0 if the block has no more tasks
  int first, end;  // of the queries. There are more than the block holds only if all rows are flat
  int keys;        // that are streamed
  KeySpan spans[kBlockRows];
};

// The producer is at most a ring ahead, and a task takes two slots or more.
constexpr int kKeptTasks = kSlots + 1;
static_assert(kSlots * 2 * sizeof(Barrier) + kKeptTasks * sizeof(Task) <= kTaskRingBytes);

struct TaskRing {
  char* shared;

  DEVICE char* stage(int slot) const { return shared + slot * Slot::kBytes; }
  DEVICE char* area(int slot) const { return stage(kSlots) + slot * kConfig.area_bytes(); }
  DEVICE Barrier* full(int slot) const { return reinterpret_cast<Barrier*>(area(kSlots)) + slot; }
  DEVICE Barrier* empty(int slot) const { return full(kSlots + slot); }
  DEVICE Task& task(u32 turn) const {
    return reinterpret_cast<Task*>(full(2 * kSlots))[turn % kKeptTasks];
  }

  DEVICE explicit TaskRing(char* memory) : shared(memory) {
    if (const int i = thread_index(); i < 2 * kSlots) {
      init_barrier(full(i), i < kSlots ? 1 : kWarpgroups * kWarpgroupWaves * kWaveSize);
    }
    Slot::prepare(shared);
    publish_stage();
    barrier();
  }
};
