// Copies the bias and the mask to the workspace, in the order in which lanes read them. The other
// kernels then need to know nothing of their strides, nor of the mask's type or presence.
#include <arch/tma>

#include "templates/ops/attention/kernels/convert.hpp"
#include "templates/ops/attention/kernels/staging.hpp"

DEVICE void pack_key_mask(const Args& args, u32 block) {
  const Packed& packed = args.packed_mask;
  const int padded = round_up(args.keys, kStep);
  const int key = take(block, ceil_div(padded, kHelperThreads)) * kHelperThreads + thread_index();
  const BatchIndex batch = nth_matrix(block, packed.shape, false);
  if (key >= padded || batch.outer >= packed.shape.outers) return;
  float value = key < args.keys ? 0 : -infinity();
  if (key < args.keys && args.mask.data != nullptr) {
    const Offset index = matrix_offset(args.mask, batch) + key * args.mask.column;
    value =
        mask_value(args, load_bits(args.mask.data, index, packed.source_type), packed.source_type);
  }
  static_cast<float*>(
      packed.by_query)[matrix_number(batch, packed.shape) * padded + vector_slot(key)] = value;
}

template <bool kIsMask>
DEVICE void pack_pairs(const Args& args, const View& view, const Packed& packed, u32 block) {
  const bool by_key = block >= packed.query_blocks;
  const Piece piece(by_key ? block - packed.query_blocks : block, view, packed.shape,
                    by_key ? ceil_div(args.keys, kMmaM) : packed.query_tiles,
                    by_key ? args.queries : args.keys);
  if (piece.batch.outer >= packed.shape.outers) return;

  u32 bits[Piece::kElements];
  load_piece<kIsMask>(bits, args, view, packed.source_type, piece, by_key);

  auto* units = static_cast<Words<4>*>(by_key ? packed.by_key : packed.by_query);
  if (kIsMask || packed.source_type == kF32) {
    Words<4> unit;
#pragma unroll
    for (int i = 0; i < Piece::kElements; ++i) {
      const bool past_end = (by_key ? piece.owned(i) : piece.streamed(i)) >= args.keys;
      unit.words[i % 4] = as_bits(!kIsMask   ? tame_nan(as_float(bits[i]))
                                  : past_end ? -infinity()
                                             : mask_value(args, bits[i], packed.source_type));
      if (i % 4 == 3) store_global(units + piece.unit(i / 4, 4, piece.batch, packed.shape), unit);
    }
  } else {
    Words<4> unit;
#pragma unroll
    for (int i = 0; i < Piece::kElements; i += 2) {
      unit.words[i % 8 / 2] = bits[i] | bits[i + 1] << 16;
      if (i % 8 == 6) store_global(units + piece.unit(i / 8, 2, piece.batch, packed.shape), unit);
    }
  }
}

#ifdef TMA
DEVICE void build_tensor_maps(const Args& args) {
  const int i = thread_index();
  const View& view = i == kMapK   ? (kConverts ? args.converted_k : args.k)
                     : i == kMapV ? (kConverts ? args.converted_v : args.v)
                     : i == kMapQ ? args.q
                                  : args.grad_ungated;
  if (args.tensor_maps == nullptr || i >= kMapCount || view.data == nullptr) return;
  build_tensor_map(args.tensor_maps + i * kMapBytes, view.data, args.head_dim,
                   i < kMapQ ? args.keys : args.queries, view.position * 2);
}
#endif

DEVICE void run_kernel(const Args& args) {
  u32 block = block_index();
#ifdef TMA
  if (block == 0) build_tensor_maps(args);
#endif
  if constexpr (kConverts) {
    const u32 matrices = 2U * args.outers * args.inners * args.rows * args.heads;
    if (block < matrices) return convert(args, block);
    block -= matrices;
  }
  if (kWarpgroupWaves > 1 && args.key_spans != nullptr) {
    if (block == 0 && thread_index() == 0) *args.tasks_taken = 0;
    // The masks' waves take longest, so they start first.
    const u32 mask_blocks = args.packed_mask.query_blocks;
    if (block < mask_blocks) return stage_mask(args, block);
    if (block - mask_blocks < args.packed_bias.query_blocks) stage_bias(args, block - mask_blocks);
    return;
  }
  const u32 bias_blocks = args.packed_bias.query_blocks + args.packed_bias.key_blocks;
  if (block < bias_blocks) {
    pack_pairs<false>(args, args.bias, args.packed_bias, block);
  } else if (args.packed_mask.query_tiles != 0) {
    pack_pairs<true>(args, args.mask, args.packed_mask, block - bias_blocks);
  } else {
    pack_key_mask(args, block - bias_blocks);
  }
}
