// All of a block after its attention: the gate, the output's projection, and the transition, whose
// hidden values never leave the registers.
#include "templates/gemm/kernels/args.hpp"
#include "templates/ops/atom_transformer/kernels/rows.hpp"

using attnjit::kernels::gemm::kGroup;
using attnjit::kernels::gemm::kRowLength;

constexpr int kHidden = kCounts.hidden, kFactors = kCounts.factors;

struct alignas(16) Vectors {
  float out_units[kChannels], swish_units[kHidden], down_units[kChannels];
};
static_assert(sizeof(Vectors) <= kVectorFloats * 4);

// Gives x with attention's update, and writes that to `out` too.
DEVICE Rows<kAcross> add_attention(RowBlock& block, const Vectors& vectors, const Strip& strip) {
  const Args& args = block.args;
  Rows<kAcross> x;
#pragma unroll
  for (int p = 0; p < kAcross; ++p) {
    const auto mean = read<kProjectionType>(strip, args.projections, kQ * kChannels + p * kPanel);
    const auto gate = read<kProjectionType>(strip, args.projections, kG * kChannels + p * kPanel);
    x.set(p, [&](int e) LAMBDA { return mean[e] * gate[e]; });
  }
  ScaledRows<kAcross> gated(x);
#pragma unroll
  for (float& unit : gated.units) unit *= 1 / kGateGain;

#pragma unroll
  for (int p = 0; p < kAcross; ++p) {
    block.multiply(gated, x.values[p], [&](int e, float sum) LAMBDA {
      return sum * gated.unit(e) * vectors.out_units[p * kPanel + channel_in_panel(e)];
    });
  }
#pragma unroll
  for (int p = 0; p < kAcross; ++p) {
    const auto residual = read(strip, args.x, p * kPanel);
    const auto gate = read(strip, args.modulation, kAttentionGate + p * kPanel);
    x.set(p, [&](int e) LAMBDA { return multiply_add(x.values[p][e], gate[e], residual[e]); });
  }
#pragma unroll
  for (int p = 0; p < kAcross; ++p) write(strip, args.out, p * kPanel, x.values[p]);
  return x;
}

// The SwiGLU of kPanel rows of each factor, as if those had the length 1. The next matrix holds
// their lengths instead, which evens out the hidden values.
DEVICE Rows<1> swiglu(RowBlock& block, ScaledRows<kAcross>& y, const float* swish_units) {
  Rows<1> hidden;
#pragma unroll
  for (int factor = 0; factor < kFactors; ++factor) {
    block.multiply(y, hidden.values[0], [&](int e, float sum) LAMBDA {
      const float so_far = factor == 0 ? sigmoid(sum * y.unit(e) * swish_units[channel_in_panel(e)])
                                       : hidden.values[0][e];
      return so_far * (sum * (y.unit(e) * (1 / kRowLength)));
    });
  }
  return hidden;
}

DEVICE void add_transition(RowBlock& block, const Vectors& vectors, const Strip& strip,
                           Rows<kAcross>& x) {
  const Args& args = block.args;
  modulate(x, args, strip, kBeforeTransition);
  ScaledRows<kAcross> y(x);
  Rows<kAcross> update = {};
#pragma unroll 1
  for (int first = 0; first < kHidden; first += kPanel) {
    Rows<1> values = swiglu(block, y, vectors.swish_units + first);
    ScaledRows<1> hidden(values);
#pragma unroll
    for (int p = 0; p < kAcross; ++p) {
      block.multiply(hidden, update.values[p], [&](int e, float sum) LAMBDA {
        return multiply_add(sum, hidden.unit(e), update.values[p][e]);
      });
    }
  }
  // The lane reads what it wrote itself, which spares the loop its registers.
#pragma unroll
  for (int p = 0; p < kAcross; ++p) {
    const auto residual = read(strip, args.out, p * kPanel);
    const auto gate = read(strip, args.modulation, kTransitionGate + p * kPanel);
    update.set(p, [&](int e) LAMBDA {
      const float unit = vectors.down_units[p * kPanel + channel_in_panel(e)];
      return multiply_add(update.values[p][e] * unit, gate[e], residual[e]);
    });
  }
#pragma unroll
  for (int p = 0; p < kAcross; ++p) write(strip, args.out, p * kPanel, update.values[p]);
}

DEVICE void run_kernel(const Args& args) {
  constexpr int kSharedBytes = kConfig.shared_bytes(), kVectorsOffset = kConfig.vectors_offset();
  SHARED_MEMORY(shared, kSharedBytes);
  Vectors& vectors = *reinterpret_cast<Vectors*>(shared + kVectorsOffset);
  copy_vector(vectors.out_units, args.out_units);
  copy_vector(vectors.swish_units, args.up_units,
              [](int h) LAMBDA { return h / kGroup * kGroup * kFactors + h % kGroup; });
  copy_vector(vectors.down_units, args.down_units);
  RowBlock block(args, shared);

  block.for_each_strip([&](const Strip& strip) LAMBDA {
    prefetch_channels(strip, args.x, 0);
    prefetch_channels(strip, args.modulation, kAttentionGate);
    prefetch_channels(strip, args.modulation, scale_column(kBeforeTransition));
    prefetch_channels(strip, args.modulation, shift_column(kBeforeTransition));
    prefetch_channels(strip, args.modulation, kTransitionGate);
    Rows<kAcross> x = add_attention(block, vectors, strip);
    add_transition(block, vectors, strip, x);
  });
}
