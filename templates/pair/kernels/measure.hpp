// Scales the norms, and bounds the sums of each matrix's product. A block takes some rows.
#include "templates/pair/kernels/scaling.hpp"

constexpr int kRowThreads = kHelperThreads / kMeasuredRows;

struct Scratch {
  float reach[kMaxWidth], shift[kMaxWidth];  // of each input, around and from zero
  float squares[kHelperThreads], shifts[kHelperThreads];
  u32 tops[2];
};

// Returns the scale that brings the norm's results below 64.
DEVICE float scale_norm(const Args& args, const Weight& weight, Scratch& scratch, bool writes) {
  const int k = thread_index();
  float affine[2][1] = {{k < weight.depth ? 1.0f : 0.0f}, {0}};
#pragma unroll
  for (int i = 0; i < 2; ++i) {
    const Array& array = args.norms[weight.input][i];
    if (k >= weight.depth || array.data == nullptr) continue;
    read_all(affine[i], array, [&](int /*index*/) LAMBDA { return k * array.column; });
  }
  const float reach = magnitude(affine[0][0]) * square_root(static_cast<float>(weight.depth));
  const float scale = scale_for(block_max(scratch.tops, reach + magnitude(affine[1][0])), 64);
  scratch.reach[k] = reach * scale;
  scratch.shift[k] = affine[1][0] * scale;
#pragma unroll
  for (int i = 0; writes && i < 2; ++i)
    args.constants->norms[weight.input][i][k] = affine[i][0] * scale;
  barrier();
  return scale;
}

DEVICE void run_kernel(const Args& args) {
  static_assert(sizeof(Scratch) <= kScratchBytes);
  SHARED_MEMORY(shared, kScratchBytes);
  Scratch& scratch = *reinterpret_cast<Scratch*>(shared);
  int block = static_cast<int>(block_index()), m = 0;
  while (block >= args.weights[m].measuring_blocks()) block -= args.weights[m++].measuring_blocks();
  const Weight& weight = args.weights[m];
  const bool normed = weight.input != kNoNorm;
  const bool writes = block == 0 && (m == 0 || weight.input == kSecondNorm);
  const float input_scale = normed ? scale_norm(args, weight, scratch, writes) : 1;

  const int thread = thread_index();
  const int row = smaller(block * kMeasuredRows + thread / kRowThreads, weight.rows - 1);
  float squares = 0, shifts = 0;
#pragma unroll 2
  for (int first = thread % kRowThreads; first < weight.depth; first += kPanel) {
    float values[kPanel / kRowThreads];
    read_all(values, weight.values, [&](int i) LAMBDA {
      return row * weight.values.row + (first + i * kRowThreads) * weight.values.column;
    });
#pragma unroll
    for (int i = 0; i < kPanel / kRowThreads; ++i) {
      // The 1 bounds the weight itself, also where its input is always small.
      const int k = first + i * kRowThreads;
      const float reach = values[i] * (normed ? scratch.reach[k] + 1 : 1);
      squares = multiply_add(reach, reach, squares);
      if (normed) shifts = multiply_add(values[i], scratch.shift[k], shifts);
    }
  }
  scratch.squares[thread] = squares;
  scratch.shifts[thread] = shifts;
  barrier();
  squares = shifts = 0;
  for (int i = 0; thread < kMeasuredRows && i < kRowThreads; ++i) {
    squares += scratch.squares[thread * kRowThreads + i];
    shifts += scratch.shifts[thread * kRowThreads + i];
  }
  const float bound = block_max(scratch.tops + 1, square_root(squares) + magnitude(shifts));
  if (thread == 0) args.measures[m].bounds[block] = bound;
  if (thread == 0 && block == 0) args.measures[m].input_scale = input_scale;
}
