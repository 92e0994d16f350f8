#pragma once

#include <array>
#include <cstddef>
#include <new>
#include <span>

#include "templates/problem.hpp"
#include "templates/variant.hpp"

namespace attnjit::templates {

// The addresses of a call's tensors, and last that of its workspace.
constexpr int kWorkspace = kMaxTensors;
using Addresses = std::array<uintptr_t, kWorkspace + 1>;

// A plan depends on an address only through its remainder by one of these.
constexpr uintptr_t kTensorPeriod = 16, kWorkspacePeriod = 128;

// The one parameter of a call's kernels, and the places in it that point into a tensor or the
// workspace.
class Arguments {
 public:
  // Begins the operation's own struct, as zeros.
  template <typename Args>
  Args& create() {
    static_assert(sizeof(Args) <= sizeof bytes_);
    return *new (bytes_.data()) Args{};
  }
  template <typename Args>
  const Args& as() const {
    return *std::launder(reinterpret_cast<const Args*>(bytes_.data()));
  }
  const auto& bytes() const { return bytes_; }

  // Notes that `member` of the struct points into the tensor number `source`, or into kWorkspace.
  template <typename T>
  void note(T*& member, int source) {
    const auto offset = reinterpret_cast<std::byte*>(&member) - bytes_.data();
    pointers_.at(pointer_count_++) = {static_cast<uint16_t>(offset), static_cast<uint16_t>(source)};
  }

  // Moves every such pointer along with its source.
  void relocate(const Addresses& from, const Addresses& to);

 private:
  struct Pointer {
    uint16_t offset, source;
  };

  alignas(16) std::array<std::byte, 1280> bytes_{};
  std::array<Pointer, 32> pointers_{};
  size_t pointer_count_ = 0;
};

constexpr size_t kMaxLaunches = 6;

// The kernels that one call launches, in order, on one stream. A call on empty tensors has none.
struct Plan {
  Signature signature;
  Arguments arguments;
  uint32_t outputs = 0;  // a bit for each tensor that is written
  uintptr_t workspace = 0;
  size_t workspace_bytes = 0;
  std::array<Variant, kMaxLaunches> launches;
  size_t launch_count = 0;

  std::span<const Variant> variants() const { return {launches.data(), launch_count}; }
  void add(const Variant& variant) { launches.at(launch_count++) = variant; }

  // Points a member of the arguments at a new part of the workspace.
  template <typename T>
  void reserve(T*& member, int64_t bytes) {
    member = reinterpret_cast<T*>(workspace + workspace_bytes);
    arguments.note(member, kWorkspace);
    workspace_bytes += (bytes + 255) / 256 * 256;
  }
};

// Checks the problem and plans it, without allocating. `workspace` may be null if only the
// variants or the size are wanted. Throws an error that names the argument and the limit.
Plan make_plan(const Target& target, const Problem& problem, void* workspace);

// Throws if one launch cannot have so many blocks.
uint32_t checked_blocks(double blocks);

struct LaunchShape {
  std::array<uint32_t, 3> grid;  // in blocks
  uint32_t threads;              // along x
};

// How to launch a variant of the plan, its generic variant, or either with another tile.
LaunchShape launch_shape(const Variant& variant, const Arguments& arguments);

// The dynamic shared memory to launch with. Always 0 on AMD, where the kernel declares it.
uint32_t dynamic_shared_bytes(const Variant& variant);

}  // namespace attnjit::templates
