// What token_mean and token_spread share. A thread works out a few channels of one row of `out`.
#include "templates/device/matrix.hpp"
#include "templates/diffusion/kernels/gather_args.hpp"

using Args = attnjit::kernels::diffusion::GatherArgs;
using attnjit::kernels::diffusion::kGatherChannels;

// The generator defines kThreads here.
#include <configuration>

struct Gather {
  using Channels = AlignedArray<kF32, kGatherChannels>;
  using Rows = Matrix<kF32, kMmaK, true>;  // of any width

  const Args& args;
  BatchIndex at = {};
  int position, channel;

  DEVICE explicit Gather(const Args& given) : args(given) {
    u32 item = block_index() * kThreads + thread_index();
    channel = take(item, args.channels / kGatherChannels) * kGatherChannels;
    position = take(item, args.out_positions);
    at.row = take(item, args.samples);
    at.inner = static_cast<int>(item);
  }

  DEVICE bool is_in_out() const { return at.inner < args.batch; }

  template <typename T>
  DEVICE T element(const View& view, int its_position) const {
    return static_cast<const T*>(
        view.data)[matrix_offset(view, at) + times(its_position, view.position)];
  }

  DEVICE Channels read(const View& view, int its_position) const {
    return Rows(view, at).load<kGatherChannels>(its_position, channel);
  }

  // out = add + sums
  DEVICE void write(float (&sums)[kGatherChannels]) const {
    if (args.add.data != nullptr) {
      const Channels add = read(args.add, position);
#pragma unroll
      for (int i = 0; i < kGatherChannels; ++i) sums[i] += add[i];
    }
    Rows(args.out, at).store(position, channel, sums);
  }
};
