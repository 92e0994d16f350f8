// The forward pass. See softmax.hpp for its forms.

// The rows that a block has side by side. Returns whether this wave flagged any tile.
template <Form kForm>
DEVICE bool attend_rows(const Args& args, const Place& place, Ring& ring, Streams& streams,
                        BiasStream& bias) {
  Row<kForm> rows[kRows];
#pragma unroll
  for (int r = 0; r < kRows; ++r) rows[r].start(args, place.row(args, r), place.first);

  // A redo is rare, so it has one loop for all stages, masked or not.
  constexpr bool kRedo = kForm == Form::kRedo;
  const bool active = kEvenQ || place.has_work(query_count(args));
  const auto masked = [&](const char* stage)
                          LAMBDA { return kRedo || is_masked(stage, place.first_row); };
  stream_sequence<kUnrollsSteps && !kRedo>(
      args, ring, streams, key_count(args), active, masked, [&](const Step& step) LAMBDA {
        const BiasStep step_bias = bias.next();
#pragma unroll
        for (int r = 0; r < kRows; ++r) {
          Fragment scores[kStepSpans][kTiles];
#pragma unroll
          for (int s = 0; s < kStepSpans; ++s) {
            const SpanOfScores span = {args, place, step, step_bias, r, s * kSpan};
            span.start(scores[s], rows[r].q);
            span.finish(scores[s]);
          }
          if constexpr (kForm != Form::kFast) rows[r].follow_maximum(scores);
#pragma unroll
          for (int s = 0; s < kStepSpans; ++s) {
            rows[r].add_values(scores[s], Second::of_row(step.stage, place.first_row + r),
                               step.local + s * kSpan);
          }
        }
      });

  // One copy of the code for all rows, which shortens the compile.
  bool flagged = false;
#pragma unroll 1
  for (int r = 0; r < kRows && place.has_row(args, r); ++r) {
    flagged |= rows[0].finish(args, place.row(args, r), place.first);
#pragma unroll
    for (int next = 1; next < kRows; ++next) rows[next - 1] = rows[next];
  }
  return flagged;
}

// The same, for each turn of the block's walk.
template <Form kForm>
DEVICE bool attend(const Args& args, Place place, Ring& ring) {
  const int keys = key_count(args);
  Streams streams(args, place.block_plane, place.block_first());
  BiasStream bias(args, place);
  ring.start(args, streams, whole_sequence(keys, place.turns));
  bool flagged = false;
#pragma unroll 1
  for (;;) {
    flagged |= attend_rows<kForm>(args, place, ring, streams, bias);
    if (!place.next_turn()) return flagged;
    if (kEvenQ || place.has_work(query_count(args))) bias.rewind(keys);
  }
}

// Whether any of the block's queries is flagged. Every wave gets the same answer.
DEVICE bool block_is_flagged(const Args& args, const Place& place) {
  constexpr int kBlockTiles = kWaves * kTiles;
  bool flagged = false;
  for (int i = lane_index(); i < kBlockRows * kBlockTiles; i += kWaveSize) {
    const int query = place.block_first() + i % kBlockTiles * kOwned;
    const Matrix out(args.out, later_row(args, place.block_plane, i / kBlockTiles));
    if (query < query_count(args)) flagged |= Flag(out, query).is_raised();
  }
  return any_lane(flagged);
}

// A template, so that only the kernels that use it compile it.
template <Form kForm = Form::kRedo>
DEVICE void redo_flagged(const Args& args, Place walk, Ring& ring) {
#pragma unroll 1
  do {
    Place place = walk;
    place.turns = 1;
    if (block_is_flagged(args, place)) attend<kForm>(args, place, ring);
    barrier();
  } while (walk.next_turn());
}

DEVICE void run_kernel(const Args& args) {
  SHARED_MEMORY(shared, kSharedBytes);
  if (kConfig.is_redo() && *args.any_flag == 0) return;
  Ring ring(args, shared);
  // In a kernel that only redoes, a few blocks share all the work: they are quick to launch.
  for (u32 block = block_index();; block += kRedoBlocks) {
    const Place place = place_of_block(args, block, query_count(args));
    if (place.block_plane.outer >= args.outers) return;
    if constexpr (kConfig.is_redo()) {
      redo_flagged(args, place, ring);
      continue;
    } else if constexpr (kConfig.kernel == kForwardOnline) {
      attend<Form::kOnline>(args, place, ring);
    } else {
      const bool flagged = attend<Form::kFast>(args, place, ring);
#if REDOES_ITSELF
      if (!any_thread(flagged)) return;
      // Finding the place again frees the registers that would keep it.
      redo_flagged(args, place_of_block(args, uniform(block), query_count(args)), ring);
#else
      if (flagged) *args.any_flag = 1;
#endif
    }
    return;
  }
}
