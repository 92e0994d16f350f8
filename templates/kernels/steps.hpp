// Divides a streamed sequence into steps.

// Where the streamed positions of one step are.
struct Step {
  const char* stage;
  int local;     // position in the stage
  int position;  // in the sequence
  bool masked;   // false if the stage's mask is known to be zero
};

// Whether the mask of a wave's rows is worth adding. Only Hopper gains by leaving it out.
DEVICE bool is_masked(const char* stage, int first_row) {
  if constexpr (kDotAccumulates) return true;
  constexpr int kQuads = kRows * kBlockStreamed / 4;
  const auto* quads = reinterpret_cast<const Words<4>*>(Vectors::of_row(stage, first_row));
  u32 bits = 0;
#pragma unroll
  for (int i = 0; i < kQuads; i += kWaveSize) {
    const Words<4> quad = quads[smaller(i + lane_index(), kQuads - 1)];
    bits |= quad.words[0] | quad.words[1] | quad.words[2] | quad.words[3];
  }
  return any_lane(bits << 1 != 0);
}

// Calls work(Step) for each step of a stage that starts before `length`. A whole stage with no mask
// gets code of its own, with no branch for the scheduler to stop at.
template <bool kUnroll, typename Work>
DEVICE void for_each_step(const char* stage, int first, int length, bool masked, Work work) {
  if (!kDotAccumulates && !masked && (kEvenStream || first + kBlockStreamed <= length)) {
#pragma unroll
    for (int local = 0; local < kBlockStreamed; local += kStep) {
      work(Step{stage, local, first + local, false});
    }
    await_products();
    return;
  }
  const int end = kEvenStream ? kBlockStreamed : smaller(kBlockStreamed, length - first);
  __builtin_assume(end > 0);
  const auto masked_step = [&](int local) LAMBDA {
    work(Step{stage, local, first + local, true});
    await_products();
  };
  if constexpr (kUnroll) {
#pragma unroll
    for (int local = 0; local < kBlockStreamed; local += kStep) {
      if (local >= end) break;
      masked_step(local);
    }
  } else {
#pragma unroll 1
    for (int local = 0; local < end; local += kStep) masked_step(local);
  }
}

constexpr bool kUnrollsSteps =
    kConfig.layer == kMma || (kIsHopper && kConfig.kernel == kForward && kTerms == 1);

// The route over the whole of a sequence, for each turn.
DEVICE Route whole_sequence(int length, int turns = 1) {
  return {0, ceil_div(length, kBlockStreamed), turns};
}

// Streams one turn of such a route, and calls work(Step) for each step if the wave is `active`.
// masked(stage) must be the same for all waves of a team.
template <bool kUnroll = kUnrollsSteps, typename Masked, typename Work>
DEVICE void stream_sequence(const Args& args, Ring& ring, Streams& streams, int length, bool active,
                            Masked masked, Work work) {
  __builtin_assume(length > 0);
#pragma unroll 1
  for (int i = 0; i < ceil_div(length, kBlockStreamed); ++i) {
    ring.next_stage(args, streams, masked, [&](const char* stage, bool has_mask) LAMBDA {
      if (active) for_each_step<kUnroll>(stage, i * kBlockStreamed, length, has_mask, work);
    });
  }
}
