// The configuration as plain constants, number formats, and finding a block's work.

constexpr int kWaveSize = kConfig.wave_size, kOwned = kConfig.owned();
constexpr int kStorage = kConfig.storage, kTerms = kConfig.terms, kBiasType = kConfig.bias;
constexpr int kCompute = kStorage == kF16 ? kF16 : kBF16;
constexpr bool kPairMask = kConfig.pair_mask, kAligned = kConfig.aligned;
constexpr bool kIsHopper = kConfig.layer == kHopper;
constexpr int kHeadDim = kConfig.head_dim, kPaddedDim = kConfig.padded_dim();
constexpr int kWaves = kConfig.waves, kRows = kConfig.rows, kTiles = kConfig.tiles;
constexpr int kSteps = kConfig.steps, kStages = kConfig.stages, kThreads = kConfig.threads();
constexpr int kBlockRows = kConfig.block_rows(), kBlockOwned = kConfig.block_owned();
constexpr int kBlockStreamed = kConfig.block_streamed();

constexpr float kLog2E = 1.44269504088896340736f, kLn2 = 0.69314718055994530942f;

DEVICE float infinity() { return as_float(0x7f800000u); }
DEVICE int smaller(int a, int b) { return a < b ? a : b; }
DEVICE int lane_index() { return thread_index() & (kWaveSize - 1); }
DEVICE int wave_index() { return uniform(static_cast<u32>(thread_index()) / kWaveSize); }

// Constants of an exact variant, and 0 in a generic one. entry.hpp defines them.
LINKED __attribute__((const)) int fixed_heads();
LINKED __attribute__((const)) int fixed_queries();
LINKED __attribute__((const)) int fixed_keys();

DEVICE int head_count(const Args& args) { return fixed_heads() != 0 ? fixed_heads() : args.heads; }
DEVICE int query_count(const Args& args) {
  return fixed_queries() != 0 ? fixed_queries() : args.queries;
}
DEVICE int key_count(const Args& args) { return fixed_keys() != 0 ? fixed_keys() : args.keys; }

// Half 0 or 1 of a pair of 16-bit numbers.
template <int kType>
DEVICE float widen(u32 pair, int half) {
  if constexpr (kType == kF16) return widen_f16(static_cast<u16>(pair >> half * 16));
  return as_float(half == 0 ? pair << 16 : pair & 0xffff0000u);
}

template <int kType>
DEVICE u32 narrow(float a, float b) {
  if constexpr (kType == kF16) return pack_f16(a, b);
  return pack_bf16(a, b);
}

// pack_bf16_quickly() would round a NaN with every bit set to zero, so none may enter a kernel.
DEVICE float tame_nan(float x) { return x == x ? x : as_float(0x7fc00000u); }

DEVICE float sigmoid(float x) { return reciprocal(1 + power_of_2(x * -kLog2E)); }

// kCount neighbouring numbers as memory holds them, moved by one or two instructions.
template <int kType, int kCount>
struct Run : Words<kType == kF32 ? kCount : kCount / 2> {
  using Words<kType == kF32 ? kCount : kCount / 2>::words;

  DEVICE float operator[](int i) const {
    if constexpr (kType == kF32) return as_float(words[i]);
    return widen<kType>(words[i / 2], i % 2);
  }
  DEVICE void set_pair(int i, float a, float b) {
    if constexpr (kType == kF32) {
      words[i] = as_bits(a);
      words[i + 1] = as_bits(b);
    } else {
      words[i / 2] = narrow<kType>(a, b);
    }
  }
};

struct Plane {
  int outer, inner, row, head;
};

// Returns index % extent, and leaves index / extent.
template <typename T>
DEVICE int take(T& index, int extent) {
  const T rest = index / static_cast<T>(extent);
  const int digit = static_cast<int>(index - rest * static_cast<T>(extent));
  index = rest;
  return digit;
}

// The plane with this number. Numbers past the last plane give an `outer` past the last.
DEVICE Plane nth_plane(u32 index, const Planes& planes, bool heads_first) {
  Plane plane = {};
  if (heads_first) plane.head = take(index, planes.heads);
  if (index < static_cast<u32>(planes.rows)) {
    plane.row = static_cast<int>(index);
    return plane;
  }
  plane.row = take(index, planes.rows);
  if (!heads_first) plane.head = take(index, planes.heads);
  plane.inner = take(index, planes.inners);
  plane.outer = static_cast<int>(index);
  return plane;
}

// The number of a plane in a dense array. An extent of 1 is broadcast.
DEVICE Offset plane_number(const Plane& plane, const Planes& planes) {
  const int outer = smaller(plane.outer, planes.outers - 1);
  const int inner = outer * planes.inners + smaller(plane.inner, planes.inners - 1);
  const int row = inner * planes.rows + smaller(plane.row, planes.rows - 1);
  return static_cast<u32>(row * planes.heads + smaller(plane.head, planes.heads - 1));
}

DEVICE Planes all_planes(const Args& args) {
  return {args.outers, args.inners, args.rows, head_count(args)};
}

// The same among all planes, where nothing is broadcast.
DEVICE Offset plane_number(const Plane& plane, const Args& args) {
  const int row = (plane.outer * args.inners + plane.inner) * args.rows + plane.row;
  return static_cast<u32>(row * head_count(args) + plane.head);
}

// A later row of the same head. Rows past the last repeat it, and their results are not stored.
DEVICE Plane later_row(const Args& args, Plane plane, int rows) {
  plane.row = kBlockRows == 1 ? plane.row + rows : smaller(plane.row + rows, args.rows - 1);
  return plane;
}

// Indices are not negative, and the multiplication is shorter if the compiler knows it.
DEVICE Offset times(int index, Offset stride) { return static_cast<u32>(index) * stride; }

DEVICE Offset plane_offset(const View& view, const Plane& plane) {
  return times(plane.outer, view.outer) + times(plane.inner, view.inner) +
         times(plane.head, view.head) + times(plane.row, view.row);
}

constexpr int kElementBytes = kStorage == kF32 ? 4 : 2;

// One plane of q, k, v or a tensor like them.
struct Matrix {
  char* data;
  Offset position_bytes, column_bytes;

  Matrix() = default;
  DEVICE Matrix(const View& view, const Plane& plane)
      : data(static_cast<char*>(view.data) + plane_offset(view, plane) * kElementBytes),
        position_bytes(view.position * kElementBytes),
        column_bytes(view.column * kElementBytes) {}

  // In an aligned tensor, columns are dense and the position stride fits 32 bits.
  DEVICE char* address(int position, int column, bool aligned = kAligned) const {
    if (!aligned) return data + position * position_bytes + column * column_bytes;
    return data + times(position, static_cast<u32>(position_bytes)) + column * kElementBytes;
  }

  // Columns past the head dimension read as zero.
  template <int kCount>
  DEVICE Run<kStorage, kCount> load(int position, int column, bool aligned = kAligned) const {
    Run<kStorage, kCount> run = {};
    if (aligned) {
      if (kEvenDim || column < kHeadDim) {
        run = *reinterpret_cast<const Run<kStorage, kCount>*>(address(position, column, true));
      }
      return run;
    }
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      if (column + i >= kHeadDim) continue;
      const char* element = address(position, column + i, false);
      if constexpr (kStorage == kF32) {
        run.words[i] = *reinterpret_cast<const u32*>(element);
      } else {
        run.words[i / 2] |= u32{*reinterpret_cast<const u16*>(element)} << i % 2 * 16;
      }
    }
    return run;
  }

  // Columns past the head dimension are dropped.
  template <int kCount>
  DEVICE void store(int position, int column, const float (&values)[kCount],
                    bool aligned = kAligned) const {
    Run<kStorage, kCount> run;
#pragma unroll
    for (int i = 0; i < kCount; i += 2) run.set_pair(i, values[i], values[i + 1]);
    if (aligned) {
      if (kEvenDim || column < kHeadDim) {
        *reinterpret_cast<Run<kStorage, kCount>*>(address(position, column, true)) = run;
      }
      return;
    }
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      if (column + i >= kHeadDim) continue;
      char* element = address(position, column + i, false);
      if constexpr (kStorage == kF32) {
        *reinterpret_cast<u32*>(element) = run.words[i];
      } else {
        *reinterpret_cast<u16*>(element) = static_cast<u16>(run.words[i / 2] >> i % 2 * 16);
      }
    }
  }
};
