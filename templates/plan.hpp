#pragma once

#include <array>
#include <cstddef>
#include <span>

#include "templates/kernels/args.hpp"
#include "templates/problem.hpp"
#include "templates/variant.hpp"

namespace attnjit::templates {

// The kernels that one call launches, in order, on one stream. Each takes `args` by value as its
// only parameter. A call on empty tensors has none.
struct Plan {
  Signature signature;
  kernels::Args args;
  size_t workspace_bytes = 0;
  std::array<Variant, 6> variant_storage;
  size_t variant_count = 0;

  std::span<const Variant> variants() const { return {variant_storage.data(), variant_count}; }
};

// Checks the problem and plans it, without allocating. `workspace` may be null if only the
// variants or the size are wanted. Throws an error that names the argument and the limit.
Plan make_plan(const Target& target, const Problem& problem, void* workspace);

// A plan depends on an address only through its remainder by one of these.
constexpr uintptr_t kTensorPeriod = 16, kWorkspacePeriod = 128;

// Points the arguments of a plan at another workspace with the same remainder.
void move_workspace(kernels::Args& args, const void* from, const void* to);

struct LaunchShape {
  std::array<uint32_t, 3> grid;  // in blocks
  uint32_t threads;              // along x
};

// How to launch a variant of the plan, its generic variant, or either with another tile.
LaunchShape launch_shape(const Variant& variant, const kernels::Args& args);

// The dynamic shared memory to launch with. Always 0 on AMD, where the kernel declares it.
uint32_t dynamic_shared_bytes(const Variant& variant);

}  // namespace attnjit::templates
