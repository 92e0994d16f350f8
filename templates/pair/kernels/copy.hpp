// One matrix of each tensor of a copy.
#include "templates/pair/kernels/channels.hpp"
#include "templates/pair/kernels/copy_args.hpp"

using Args = CopyArgs;

struct Copy {
  const Args& args;
  BatchIndex batch;

  template <typename T>
  DEVICE T& at(const View& view, int position, int column) const {
    return static_cast<T*>(view.data)[matrix_offset(view, batch) + times(position, view.position) +
                                      times(column, view.column)];
  }

  DEVICE float factor(int position, int column) const {
    const int type = args.factor_type;
    const float x = type == kNone ? 1.0f
                    : type == kBool
                        ? (at<unsigned char>(args.factor, position, column) != 0 ? 1.0f : 0.0f)
                    : type == kF32 ? at<float>(args.factor, position, column)
                                   : value_of(at<u16>(args.factor, position, column), type);
    return (x + args.offset) * args.gain;
  }
};
