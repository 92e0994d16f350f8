// The host and the device both compile this file.
#pragma once

#include "templates/device/shapes.hpp"

namespace attnjit::kernels {

// A box of Hopper's tensor memory accelerator has lines of so many 16-bit numbers.
constexpr int kBoxLineElements = 64;

// A 16-bit tensor of [outer, inner, line, element], as a plan describes it at the start of a
// kernel's parameter. The kernel gets the driver's opaque encoding of it, in the same bytes.
#ifdef __CUDACC__
struct alignas(64) TensorMap {
#else
struct TensorMap {
#endif
  void* data;
  Offset extents[4];  // the elements of a line first
  Offset strides[3];  // in bytes, that of a line first
  char rest[kMapBytes - 64];
};
static_assert(sizeof(TensorMap) == kMapBytes);

}  // namespace attnjit::kernels
