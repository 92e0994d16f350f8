// A copy with no gate and no padding, for small tensors. A thread takes one element.
#include "templates/pair/kernels/copy.hpp"

DEVICE void run_kernel(const Args& args) {
  u32 item = block_index() * kHelperThreads + thread_index();
  const int column = take(item, args.columns), position = take(item, args.positions);
  const Copy copy = {args, nth_matrix(item, args.shape, true)};
  if (copy.batch.outer >= args.shape.outers) return;
  const float x = args.from.data != nullptr ? copy.at<float>(args.from, position, column) : 1;
  copy.at<float>(args.to, position, column) = x * copy.factor(position, column);
}
