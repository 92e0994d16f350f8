#include "templates/diffusion/kernels/gather.hpp"

DEVICE void run_kernel(const Args& args) {
  const Gather gather(args);
  if (!gather.is_in_out()) return;
  const int first = gather.element<int>(args.index, gather.position);
  const int end = smaller(gather.element<int>(args.index, gather.position + 1), args.x_positions);
  float sums[kGatherChannels] = {};
#pragma unroll 4
  for (int atom = first < 0 ? 0 : first; atom < end; ++atom) {
    const float weight = gather.element<float>(args.weights, atom);
    const Gather::Channels x = gather.read(args.x, atom);
#pragma unroll
    for (int i = 0; i < kGatherChannels; ++i) sums[i] = multiply_add(weight, x[i], sums[i]);
  }
  gather.write(sums);
}
