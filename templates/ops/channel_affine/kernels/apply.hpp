#include "templates/device/basics.hpp"
#include "templates/ops/channel_affine/kernels/args.hpp"

using namespace attnjit::kernels::channel_affine;

// The generator defines kChannels and kTiling here.
#include <configuration>

DEVICE void run_kernel(const Args& args) {
  constexpr int kThreads = kTiling.waves * kWaveSize;
#pragma unroll
  for (int item = 0; item < kTiling.items; ++item) {
    const Offset i = (Offset{block_index()} * kTiling.items + item) * kThreads + thread_index();
    if (i >= args.elements) return;
    const float shift = args.bias != nullptr ? args.bias[i % kChannels] : 0;
    args.out[i] = args.gain * multiply_add(args.x[i], args.weight[i % kChannels], shift);
  }
}
