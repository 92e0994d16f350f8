// The AdaLNs before attention, and q, the gate, k and v of each atom.
#include "templates/ops/atom_transformer/kernels/rows.hpp"

struct alignas(16) Vectors {
  float units[kProjections * kChannels], bias[kProjections * kChannels];
};
static_assert(sizeof(Vectors) <= kVectorFloats * 4);

// Writes the projections from `first` to before `end`.
DEVICE void write_projections(RowBlock& block, const Vectors& vectors, const Strip& strip,
                              Rows<kAcross>& input, int first, int end) {
  ScaledRows<kAcross> y(input);
#pragma unroll 1
  for (int column = first * kChannels; column < end * kChannels; column += kPanel) {
    float values[kPanelElements];
    block.multiply(y, values, [&](int e, float sum) LAMBDA {
      const int c = column + channel_in_panel(e);
      return multiply_add(sum * y.unit(e), vectors.units[c], vectors.bias[c]);
    });
    if (column / kChannels == kG) {
#pragma unroll
      for (float& value : values) value = kGateGain * sigmoid(value);
    }
    write<kProjectionType>(strip, block.args.projections, column, values);
  }
}

DEVICE void run_kernel(const Args& args) {
  constexpr int kSharedBytes = kConfig.shared_bytes(), kVectorsOffset = kConfig.vectors_offset();
  SHARED_MEMORY(shared, kSharedBytes);
  Vectors& vectors = *reinterpret_cast<Vectors*>(shared + kVectorsOffset);
  copy_vector(vectors.units, args.projection_units);
  copy_vector(vectors.bias, args.projection_bias);
  RowBlock block(args, shared);

  block.for_each_strip([&](const Strip& strip) LAMBDA {
    Rows<kAcross> y = read_rows(strip, args.x);
#pragma unroll
    for (int adaln = kBeforeAttention; adaln < kAdaLns; adaln += kBeforeKeys) {
      prefetch_channels(strip, args.modulation, scale_column(AdaLn(adaln)));
      prefetch_channels(strip, args.modulation, shift_column(AdaLn(adaln)));
    }
    modulate(y, args, strip, kBeforeAttention);
    if constexpr (kConfig.key_norm == kQueriesInput) {
      write_projections(block, vectors, strip, y, kQ, kProjections);
    } else {
      write_projections(block, vectors, strip, y, kQ, kK);
      if constexpr (kConfig.key_norm == kNormOfX) y = read_rows(strip, args.x);
      modulate(y, args, strip, kBeforeKeys);
      write_projections(block, vectors, strip, y, kK, kProjections);
    }
  });
}
