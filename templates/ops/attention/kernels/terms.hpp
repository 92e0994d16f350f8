// Reads the terms that are added to the scores, the bias and the mask, with any strides and type.
#include "templates/ops/attention/kernels/pairs.hpp"

DEVICE u32 load_bits(const void* data, Offset index, int type) {
  if (type == kF32) return static_cast<const u32*>(data)[index];
  if (type == kBool) return static_cast<const unsigned char*>(data)[index];
  return static_cast<const u16*>(data)[index];
}

DEVICE float float_of(u32 bits, int type) {
  return type == kF32   ? as_float(bits)
         : type == kF16 ? widen<kF16>(bits, 0)
                        : widen<kBF16>(bits, 0);
}

// In the units of the scores. The lowest mask is finite, so a row with every key masked still has a
// softmax. Only keys past the end get -infinity.
DEVICE float mask_value(const Args& args, u32 bits, int type) {
  const float lowest = larger(-0x1p100f * kLn2 * args.to_units, -0x1p126f);
  if (type == kBool) return bits != 0 ? 0 : lowest;
  const float value = float_of(bits, type);
  return value * args.to_units < lowest ? lowest : tame_nan(value * args.to_units);
}

// Calls load(a constant type of the same width), so that no branch stands between its loads.
template <bool kIsMask, typename Load>
DEVICE void with_width_of(int type, Load load) {
  if (type == kF32) {
    load(kF32);
  } else if (kIsMask && type == kBool) {
    load(kBool);
  } else {
    load(kBF16);
  }
}

// Positions past the end repeat the last one, so that all loads are in flight at once.
template <bool kIsMask>
DEVICE void load_piece(u32 (&bits)[Piece::kElements], const Args& args, const View& view,
                       int source_type, const Piece& piece, bool by_key) {
  const int last_owned = (by_key ? args.keys : args.queries) - 1;
  const int last_streamed = (by_key ? args.queries : args.keys) - 1;
  const Offset owned_stride = by_key ? view.column : view.position;
  const Offset streamed_stride = by_key ? view.position : view.column;
  with_width_of<kIsMask>(source_type, [&](int type) LAMBDA {
#pragma unroll
    for (int i = 0; i < Piece::kElements; ++i) {
      const Offset line = matrix_offset(view, piece.batch) +
                          times(smaller(piece.owned(i), last_owned), owned_stride);
      bits[i] =
          load_bits(view.data,
                    line + times(smaller(piece.streamed(i), last_streamed), streamed_stride), type);
    }
  });
}
