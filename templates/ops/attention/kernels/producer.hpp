// The one wave of the staged forward pass that chooses a block's tasks and fills its ring.
#include "templates/ops/attention/kernels/task_ring.hpp"
#include "templates/tile/lane_reductions.hpp"

struct Producer {
  const Args& args;
  const TaskRing& ring;
  RingCursor<kSlots> put = {0, 1};
  int bytes = 0;         // that are on their way to the slot
  int outstanding = -1;  // whether any of the bias stands out, once that is known

#ifdef TMA
  static constexpr int kReportedBoxBytes = kBoxBytes;

  DEVICE void start_box(char* to, int map, const View& view, const BatchIndex& batch, int position,
                        int /*length*/) const {
    const auto offset = static_cast<unsigned long long>(matrix_offset(view, batch));
    const int unit = static_cast<int>(offset / (kMapUnitBytes / 2));
    if (elect())
      copy_box(to, args.tensor_maps + map * kMapBytes, 0, position, unit, ring.full(put.slot));
  }
  DEVICE void await_boxes() const {}
#else
  static constexpr int kReportedBoxBytes = 0;

  DEVICE void start_box(char* to, int /*map*/, const View& view, const BatchIndex& batch,
                        int position, int length) const {
    using Layout = Slot::Tile<0>::Ref::Layout;
    const HeadMatrix matrix(view, batch);
#pragma unroll 1
    for (int unit = lane_index(); unit < kBoxBytes / 16; unit += kWaveSize) {
      const int line = unit / (kAtomDims / 8), dim = unit % (kAtomDims / 8) * 8;
      const bool exists = position + line < length && dim < kHeadDim;
      copy_async(to + Layout::offset(line, dim),
                 exists ? matrix.address(position + line, dim) : matrix.data, exists);
    }
  }
  DEVICE void await_boxes() const {
    commit_copies();
    wait_for_copies<0>();
    publish_stage();
  }
#endif

  DEVICE void add_box(char* to, int map, const View& view, const BatchIndex& batch, int position,
                      int length) {
    start_box(to, map, view, batch, position, length);
    bytes += kReportedBoxBytes;
  }
  DEVICE void add_bytes(char* to, const void* from, int count) {
    if (elect()) copy_bulk(to, from, count, ring.full(put.slot));
    bytes += count;
  }
  DEVICE void open_slot() { wait_for_phase(ring.empty(put.slot), put.parity); }
  DEVICE void close_slot() {
    await_boxes();
    if (elect()) arrive_expecting(ring.full(put.slot), bytes);
    bytes = 0;
    put.advance();
  }

  DEVICE bool bias_stands_out() {
    if (outstanding >= 0) return outstanding != 0;
    u32 any = 0;
#pragma unroll 4
    for (u32 block = lane_index(); block < args.packed_bias.query_blocks; block += kWaveSize) {
      Words<kHelperWaves / 4> flags;
      load_global(flags, args.outstanding_bias + Offset{block} * kHelperWaves);
      for (const u32 four : flags.words) any |= four;
    }
    outstanding = any_lane(any != 0);
    return outstanding != 0;
  }

  // Each lane has the span of one row, or else of the last. Masked keys are left out only if no
  // bias can outweigh the mask, and a row is flat only if no backward pass will need its scores.
  DEVICE KeySpan span_of_row(BatchIndex batch, int rows) {
    const int keys = key_count(args);
    batch.row += smaller(lane_index(), rows - 1);
    KeySpan span = args.key_spans[matrix_number(batch, args.packed_mask.shape)];
    if (span.live == 0 && args.stats.data != nullptr) span.live = keys;
    if (any_lane(round_up(span.live, kStep) < keys) && bias_stands_out()) span.live = keys;
    return span;
  }

  // A barrier publishes only the writes of the lane that arrives, so that lane writes for all.
  static DEVICE void write_spans(Task& task, const KeySpan& own) {
#pragma unroll
    for (int r = 0; r < kBlockRows; ++r) {
      const KeySpan span = {static_cast<int>(from_lane(own.unmasked, r)),
                            static_cast<int>(from_lane(own.live, r))};
      if (elect()) task.spans[r] = span;
    }
  }

  DEVICE void send_queries(const BatchIndex& batch, int rows, int first) {
#pragma unroll
    for (int i = 0; i < kWarpgroups; ++i) {
      const int row = i / kQueryGroups, position = first + i % kQueryGroups * kGroupQueries;
      if (row >= rows || position >= query_count(args)) continue;
      add_box(ring.area(put.slot) + i * kBoxBytes, kMapQ, args.q, later_row(batch, row), position,
              query_count(args));
    }
    close_slot();
  }

  // Flat rows need no k and no bias, and a stage before `unmasked` no masks.
  DEVICE void send_keys(const BatchIndex& batch, int rows, int first, int end, int unmasked,
                        bool all_flat) {
    const int keys = key_count(args), steps = ceil_div(keys, kStep);
    const Offset group =
        (matrix_number(batch, args.packed_bias.shape) * args.packed_bias.query_tiles * kMmaM +
         first) /
        kGroupQueries;
    const char* bias =
        static_cast<const char*>(args.packed_bias.by_query) + group * steps * kStepBiasBytes;
#pragma unroll 1
    for (int position = 0; position < end; position += kBlockStreamed, bias += kGroupBiasBytes) {
      open_slot();
      char* stage = ring.stage(put.slot);
      const int left =
          even_streamed() ? kConfig.steps : smaller(kConfig.steps, steps - position / kStep);
#pragma unroll
      for (int g = 0; g < kQueryGroups; ++g) {
        if (all_flat || first + g * kGroupQueries >= query_count(args)) break;
        add_bytes(ring.area(put.slot) + g * kGroupBiasBytes,
                  bias + times(g * steps, kStepBiasBytes), left * kStepBiasBytes);
      }
#pragma unroll
      for (int r = 0; r < kBlockRows; ++r) {
        if (r >= rows) break;
        const BatchIndex row = later_row(batch, r);
        if (!all_flat) add_box(stage + r * kBoxBytes, kMapK, args.k, row, position, keys);
        add_box(stage + (kBlockRows + r) * kBoxBytes, kMapV, args.v, row, position, keys);
      }
      if (position + kBlockStreamed > unmasked) send_masks(stage, batch, rows, position, left);
      close_slot();
    }
  }

  DEVICE void send_masks(char* stage, const BatchIndex& batch, int rows, int position, int steps) {
    const auto* masks = static_cast<const float*>(args.packed_mask.by_query) + position;
#pragma unroll 1
    for (int r = 0; r < rows; ++r) {
      const Offset number = matrix_number(later_row(batch, r), args.packed_mask.shape);
      add_bytes(stage + Slot::kVectorsOffset + r * Slot::kVectorBytes,
                masks + number * round_up(key_count(args), kStep), steps * kStep * 4);
    }
  }

  static DEVICE BatchIndex later_row(BatchIndex batch, int rows) {
    batch.row += rows;
    return batch;
  }

  // Each task is followed by one call of this, so the counter comes round to 0.
  DEVICE u32 next_number(u32 tasks) const {
    u32 taken = 0;
    if (lane_index() == 0) taken = count_round(args.tasks_taken, tasks);
    return args.compute_units + from_lane(taken, 0);
  }

  // Tasks go in order to whichever block is free, so those of one row run side by side and share
  // its keys in the cache.
  DEVICE void run() {
    static_assert(kBlockStreamed == kBoxPositions);
#ifdef TMA
    if (lane_index() <= kMapQ) acquire_tensor_map(args.tensor_maps + lane_index() * kMapBytes);
#endif
    const int places = ceil_div(query_count(args), kBlockOwned);
    const BatchShape sets = {args.outers, args.inners, ceil_div(args.rows, kBlockRows),
                             size_or(kFixedHeads, args.heads)};
    const u32 tasks = static_cast<u32>(places) * sets.heads * sets.rows * sets.inners * sets.outers;
    u32 turn = 0;
#pragma unroll 1
    for (u32 number = block_index(); number < tasks; number = next_number(tasks)) {
      u32 set = number;
      const int first = take(set, places) * kBlockOwned;
      BatchIndex batch = nth_matrix(set, sets, args.heads_adjacent != 0);
      batch.row *= kBlockRows;
      const int rows = smaller(kBlockRows, args.rows - batch.row);
      const KeySpan span = span_of_row(batch, rows);

      // Flat rows give every query the same result, so the task of the first place writes them all.
      const bool all_flat = !any_lane(span.live != 0);
      if (all_flat && first != 0) continue;
      const int keys = uniform(static_cast<int>(
          wave_max(static_cast<float>(span.live == 0 ? key_count(args) : span.live))));
      const int unmasked = -uniform(static_cast<int>(wave_max(static_cast<float>(-span.unmasked))));
      open_slot();
      Task& task = ring.task(turn++);
      write_spans(task, span);
      if (elect()) {
        task.batch = batch;
        task.rows = rows;
        task.first = first;
        task.end = all_flat ? query_count(args) : smaller(first + kBlockOwned, query_count(args));
        task.keys = keys;
      }
      send_queries(batch, rows, first);
      send_keys(batch, rows, first, keys, unmasked, all_flat);
    }
    open_slot();
    if (elect()) ring.task(turn).rows = 0;
    close_slot();
  }
};
