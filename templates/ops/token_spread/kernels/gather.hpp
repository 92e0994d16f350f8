#include "templates/diffusion/kernels/gather.hpp"

DEVICE void run_kernel(const Args& args) {
  const Gather gather(args);
  if (!gather.is_in_out()) return;
  const int token = gather.element<int>(args.index, gather.position);
  float values[kGatherChannels] = {};
  if (token >= 0 && token < args.x_positions) {
    const Gather::Channels x = gather.read(args.x, token);
#pragma unroll
    for (int i = 0; i < kGatherChannels; ++i) values[i] = x[i];
  }
  gather.write(values);
}
