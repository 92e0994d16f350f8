#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "templates/problem.hpp"

namespace attnjit::harness {

using templates::DType;

enum Axis : uint8_t { kBatch, kSample, kRow, kHead, kPosition, kColumn, kAxes };
using Index = std::array<int64_t, kAxes>;

// Where a tensor's elements lie in its allocation. All figures count elements.
struct Placement {
  DType dtype = DType::kNone;  // kNone: the case has no such tensor
  Index shape{}, strides{};
  int64_t origin = 0;  // of the element at index 0
  int64_t extent = 0;  // of the allocation

  int written_in = -1;      // the pass that writes it, if it is an output
  uint8_t passes = 0b11;    // a bit for each pass that is given it
  uint8_t axes = 0b111111;  // a bit for each axis that the call sees; the others have size 1
  bool whole = false;       // the host knows all its rows, also in a sampled case

  explicit operator bool() const { return dtype != DType::kNone; }
  int64_t elements() const;

  // Axes of size 1 are broadcast.
  int64_t offset(const Index& index) const;

  templates::Tensor view(std::byte* base) const;
};

// Dense, in the order of its axes.
Placement dense(DType dtype, const Index& shape);

}  // namespace attnjit::harness
