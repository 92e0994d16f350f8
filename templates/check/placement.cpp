#include "templates/check/placement.hpp"

#include <algorithm>
#include <numeric>

namespace attnjit::harness {

int64_t Placement::elements() const {
  return std::reduce(shape.begin(), shape.end(), int64_t{1}, std::multiplies());
}

int64_t Placement::offset(const Index& index) const {
  int64_t result = origin;
  for (int axis = 0; axis < kAxes; ++axis) {
    if (shape[axis] != 1) result += index[axis] * strides[axis];
  }
  return result;
}

templates::Tensor Placement::view(std::byte* base) const {
  templates::Tensor tensor{.data = base + origin * size_of(dtype), .dtype = dtype};
  for (int axis = 0; axis < kAxes; ++axis) {
    if ((axes >> axis & 1) == 0) continue;
    tensor.shape[tensor.rank] = shape[axis];
    tensor.strides[tensor.rank++] = strides[axis];
  }
  return tensor;
}

Placement dense(DType dtype, const Index& shape) {
  Placement p{.dtype = dtype, .shape = shape, .extent = 1};
  for (int axis = kAxes - 1; axis >= 0; --axis) {
    p.strides[axis] = p.extent;
    p.extent *= std::max<int64_t>(shape[axis], 1);
  }
  return p;
}

}  // namespace attnjit::harness
