// Copies the bias and the mask to the workspace, in the order in which lanes read them. The other
// kernels then need to know nothing of their strides, nor of the mask's type or presence.

// The lowest mask, in base 2. It is finite, so a row with every key masked still has a softmax.
// Only keys past the end get -infinity.
constexpr float kLowestMask = -0x1p100f;

DEVICE u32 load_bits(const void* data, Offset index, int type) {
  if (type == kF32) return static_cast<const u32*>(data)[index];
  if (type == kBool) return static_cast<const unsigned char*>(data)[index];
  return static_cast<const u16*>(data)[index];
}

DEVICE float mask_value(u32 bits, int type) {
  if (type == kBool) return bits != 0 ? 0 : kLowestMask;
  const float value = type == kF32   ? as_float(bits)
                      : type == kF16 ? widen<kF16>(bits, 0)
                                     : widen<kBF16>(bits, 0);
  return value * kLog2E < kLowestMask ? kLowestMask : tame_nan(value * kLog2E);
}

DEVICE void pack_key_mask(const Args& args, u32 block) {
  const Packed& packed = args.packed_mask;
  const int padded = round_up(args.keys, kStep);
  const int key = take(block, ceil_div(padded, kHelperThreads)) * kHelperThreads + thread_index();
  const Plane plane = nth_plane(block, packed.planes, false);
  if (key >= padded || plane.outer >= packed.planes.outers) return;
  float value = key < args.keys ? 0 : -infinity();
  if (key < args.keys && args.mask.data != nullptr) {
    const Offset index = plane_offset(args.mask, plane) + key * args.mask.column;
    value = mask_value(load_bits(args.mask.data, index, packed.source_type), packed.source_type);
  }
  static_cast<float*>(
      packed.by_query)[plane_number(plane, packed.planes) * padded + vector_slot(key)] = value;
}

template <bool kIsMask>
DEVICE void pack_pairs(const Args& args, const View& view, const Packed& packed, u32 block) {
  const bool by_key = block >= packed.query_blocks;
  const Piece piece(by_key ? block - packed.query_blocks : block, view, packed.planes,
                    by_key ? ceil_div(args.keys, kOwned) : packed.query_tiles,
                    by_key ? args.queries : args.keys);
  if (piece.plane.outer >= packed.planes.outers) return;

  // Positions past the end repeat the last one, so that all loads are in flight at once.
  const int last_owned = (by_key ? args.keys : args.queries) - 1;
  const int last_streamed = (by_key ? args.queries : args.keys) - 1;
  const Offset owned_stride = by_key ? view.column : view.position;
  const Offset streamed_stride = by_key ? view.position : view.column;
  u32 bits[Piece::kElements];
  const auto load_all = [&](int type) LAMBDA {
#pragma unroll
    for (int i = 0; i < Piece::kElements; ++i) {
      const Offset line = plane_offset(view, piece.plane) +
                          times(smaller(piece.owned(i), last_owned), owned_stride);
      bits[i] =
          load_bits(view.data,
                    line + times(smaller(piece.streamed(i), last_streamed), streamed_stride), type);
    }
  };
  if (packed.source_type == kF32) {
    load_all(kF32);
  } else if (kIsMask && packed.source_type == kBool) {
    load_all(kBool);
  } else {
    load_all(kBF16);
  }

  void* destination = by_key ? packed.by_key : packed.by_query;
#pragma unroll
  for (int first = 0; first < Piece::kElements; first += 8) {
    const Offset run = piece.run(first / 8, piece.plane, packed.planes);
    if (kIsMask || packed.source_type == kF32) {
      Run<kF32, 8> wide;
#pragma unroll
      for (int i = first; i < first + 8; ++i) {
        const bool past_end = (by_key ? piece.owned(i) : piece.streamed(i)) >= args.keys;
        wide.words[i % 8] = as_bits(!kIsMask   ? tame_nan(as_float(bits[i]))
                                    : past_end ? -infinity()
                                               : mask_value(bits[i], packed.source_type));
      }
      static_cast<Run<kF32, 8>*>(destination)[run] = wide;
    } else {
      Run<kBF16, 8> halves;
#pragma unroll
      for (int i = first; i < first + 8; i += 2)
        halves.words[i % 8 / 2] = bits[i] | bits[i + 1] << 16;
      static_cast<Run<kBF16, 8>*>(destination)[run] = halves;
    }
  }
}

#if TMA
DEVICE void build_tensor_maps(const Args& args) {
  const int i = thread_index();
  const View& view = i == kMapK   ? args.k
                     : i == kMapV ? args.v
                     : i == kMapQ ? args.q
                                  : args.grad_ungated;
  if (args.tensor_maps == nullptr || i >= kMapCount || view.data == nullptr) return;
  build_tensor_map(args.tensor_maps + i * kMapBytes, view.data, args.head_dim,
                   i < kMapQ ? args.keys : args.queries, view.position * 2);
}
#endif

DEVICE void run_kernel(const Args& args) {
  const u32 block = block_index();
  const u32 bias_blocks = args.packed_bias.query_blocks + args.packed_bias.key_blocks;
  if (block == 0 && thread_index() == 0 && args.any_flag != nullptr) *args.any_flag = 0;
#if TMA
  if (block == 0) build_tensor_maps(args);
#endif
  if (block < bias_blocks) {
    pack_pairs<false>(args, args.bias, args.packed_bias, block);
  } else if (args.packed_mask.query_tiles != 0) {
    pack_pairs<true>(args, args.mask, args.packed_mask, block - bias_blocks);
  } else {
    pack_key_mask(args, block - bias_blocks);
  }
}
