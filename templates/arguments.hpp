#pragma once

#include <array>
#include <cstddef>
#include <deque>
#include <memory_resource>
#include <new>
#include <vector>

#include "templates/problem.hpp"

namespace attnjit::templates {

// The addresses of a call's tensors, and last that of its workspace.
using Addresses = std::array<uintptr_t, kWorkspace + 1>;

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
// workspace. A reference to a parameter stays valid as more are added.
class Arguments {
 public:
  explicit Arguments(std::pmr::memory_resource* memory) : parameters_(memory) {
    for (int source = 0; source <= kWorkspace; ++source)
      outer_sources_[source] = static_cast<int8_t>(source);
  }

  // Begins another parameter, as zeros.
  template <typename Args>
  Args& create() {
    static_assert(sizeof(Args) <= kMaxParameterBytes && alignof(Args) <= alignof(Stored));
    Stored& stored = parameters_.emplace_back();
    stored.size = sizeof(Args);
    return *new (stored.bytes.data()) Args{};
  }

  // Begins another as a copy of the one with this number, with its notes.
  template <typename Args>
  Args& copy(size_t number) {
    return *std::launder(
        reinterpret_cast<Args*>(parameters_.emplace_back(parameters_[number]).bytes.data()));
  }

  size_t size() const { return parameters_.size(); }
  Parameter at(size_t number) const { return {parameters_[number].bytes.data()}; }

  // A hash of all in a parameter but its noted pointers.
  uint64_t hash_of_sizes(size_t number) const;

  // Notes that `member` of a parameter points into `source`, in place of any earlier note. For an
  // absent tensor it notes nothing.
  template <typename T>
  void note(T*& member, int source) {
    note_at(reinterpret_cast<const std::byte*>(&member), source);
  }

 private:
  friend class Plan;
  friend class MovableArguments;

  static constexpr int8_t kNoSource = -1;
  using Sources = std::array<int8_t, kWorkspace + 1>;

  struct Stored {
    Stored() { sources.fill(kNoSource); }

    alignas(64) std::array<std::byte, kMaxParameterBytes> bytes{};
    std::array<int8_t, kMaxParameterBytes / sizeof(void*)> sources;  // of each word
    size_t size = 0;
  };

  void note_at(const std::byte* member, int source);

  std::pmr::deque<Stored> parameters_;
  Sources outer_sources_;  // what each source of the operation being planned is to the whole call
};

// Finished arguments side by side, which can follow their tensors to other addresses.
class MovableArguments {
 public:
  explicit MovableArguments(std::pmr::memory_resource* memory = std::pmr::get_default_resource())
      : bytes_(memory), offsets_(memory), pointers_(memory) {}

  // Makes room for so many parameters of a usual size.
  void reserve(size_t parameters);
  void assign(const Arguments& arguments);

  Parameter at(size_t number) const { return {&bytes_[offsets_[number]]}; }

  // Moves every noted pointer along with its source.
  void relocate(const Addresses& from, const Addresses& to);

 private:
  struct Pointer {
    uint32_t offset, source;
  };

  std::pmr::vector<std::byte> bytes_;
  std::pmr::vector<uint32_t> offsets_;
  std::pmr::vector<Pointer> pointers_;
};

}  // namespace attnjit::templates
