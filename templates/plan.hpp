#pragma once

#include <array>
#include <cstddef>
#include <new>
#include <span>
#include <utility>

#include "templates/problem.hpp"
#include "templates/variant.hpp"

namespace attnjit::templates {

// The addresses of a call's tensors, and last that of its workspace.
constexpr int kWorkspace = kMaxTensors;
using Addresses = std::array<uintptr_t, kWorkspace + 1>;

// A plan depends on an address only through its remainder by one of these.
constexpr uintptr_t kTensorPeriod = 16, kWorkspacePeriod = 128;

// The one parameter of a kernel. This many bytes can be read at any.
constexpr size_t kMaxParameterBytes = 1280;
struct Parameter {
  const std::byte* bytes;

  template <typename Args>
  const Args& as() const {
    return *std::launder(reinterpret_cast<const Args*>(bytes));
  }
};

// The parameters of a call's kernels, and the places in them that point into a tensor or the
// workspace.
class Arguments {
 public:
  // Begins another parameter, as zeros.
  template <typename Args>
  Args& create() {
    static_assert(sizeof(Args) <= kMaxParameterBytes);
    return *new (take(sizeof(Args))) Args{};
  }
  uint16_t newest() const { return newest_; }
  Parameter at(uint16_t offset) const { return {&bytes_[offset]}; }

  // Adds the one parameter of a call whose tensors all lie in this call's workspace.
  void append(const Arguments& inner);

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

  std::byte* take(size_t bytes);

  alignas(16) std::array<std::byte, 5 * kMaxParameterBytes> bytes_{};
  std::array<Pointer, 96> pointers_{};
  uint16_t pointer_count_ = 0, newest_ = 0, end_ = 0;
};

constexpr size_t kMaxLaunches = 10;

// The kernels that one call launches, in order, on one stream. A call on empty tensors has none.
struct Plan {
  Signature signature;
  Arguments arguments;
  uint32_t outputs = 0;   // a bit for each tensor that is written
  uint32_t in_place = 0;  // and for an input and an output that may be at one address
  uintptr_t workspace = 0;
  size_t workspace_bytes = 0;
  std::array<Variant, kMaxLaunches> launches;
  std::array<uint16_t, kMaxLaunches> offsets{};  // of their parameters
  size_t launch_count = 0;

  std::span<const Variant> variants() const { return {launches.data(), launch_count}; }
  Parameter parameter(size_t launch) const { return arguments.at(offsets[launch]); }

  // Adds a launch on the newest parameter.
  void add(const Variant& variant) {
    offsets.at(launch_count) = arguments.newest();
    launches[launch_count++] = variant;
  }

  // A new part of the workspace.
  void* take(int64_t bytes) {
    const size_t used = std::exchange(workspace_bytes, workspace_bytes + (bytes + 255) / 256 * 256);
    return reinterpret_cast<void*>(workspace + used);
  }

  // Points a member of the arguments at such a part.
  template <typename T>
  void reserve(T*& member, int64_t bytes) {
    member = static_cast<T*>(take(bytes));
    arguments.note(member, kWorkspace);
  }

  // Sets a member of the arguments to a view of the tensor number `source`, or of the workspace.
  void bind(kernels::View& member, const kernels::View& view, int source = kWorkspace) {
    member = view;
    arguments.note(member.data, source);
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
LaunchShape launch_shape(const Variant& variant, Parameter parameter);

// The dynamic shared memory to launch with. Always 0 on AMD, where the kernel declares it.
uint32_t dynamic_shared_bytes(const Variant& variant);

}  // namespace attnjit::templates
