#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "selftest/case.hpp"

namespace attnjit::selftest {

enum Axis : uint8_t { kBatch, kSample, kRow, kHead, kPosition, kColumn, kAxes };
using Index = std::array<int64_t, kAxes>;

// The tensors of a call: inputs, then the forward pass's outputs, then the backward pass's.
enum Role : uint8_t {
  kQ,
  kK,
  kV,
  kBias,
  kMask,
  kGate,
  kGradOut,
  kOut,
  kLse,
  kStats,
  kGradQ,
  kGradK,
  kGradV,
  kGradBias,
  kGradGate,
  kRoles,
};
const char* name_of(Role role);

// Where a tensor's elements lie in its allocation. All figures count elements.
struct Placement {
  DType dtype = DType::kNone;  // kNone: the case has no such tensor
  Index shape{}, strides{};
  int64_t origin = 0;  // of the element at index 0
  int64_t extent = 0;  // of the allocation

  explicit operator bool() const { return dtype != DType::kNone; }
  int64_t elements() const;

  // Axes of size 1 are broadcast.
  int64_t offset(const Index& index) const;
};

using Placements = std::array<Placement, kRoles>;
Placements place(const Case& c);

// The call on allocations that start at `bases`.
templates::Problem make_problem(const Case& c, Pass pass, const Placements& placements,
                                const std::array<std::byte*, kRoles>& bases);

}  // namespace attnjit::selftest
