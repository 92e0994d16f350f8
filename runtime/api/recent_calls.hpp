#pragma once

#include <attnjit/attnjit.h>

#include <array>
#include <atomic>

#include "runtime/dispatcher.hpp"
#include "templates/overlap.hpp"
#include "tensors.hpp"

namespace attnjit::runtime {

// All of a call that its checks, its plan and its kernels depend on. Of an address, that is only
// the alignment.
class Layout {
 public:
  // An empty layout equals none, not even itself. A call with a missing part gets one too.
  Layout() = default;
  Layout(const GivenCall& call, const void* workspace);

  uint64_t hash() const { return hash_; }
  bool operator==(const Layout& other) const;

 private:
  static constexpr size_t kWordsOfCall = 3 + templates::kMaxScalars;
  static constexpr size_t kWordsOfTensor = 3 + 2 * templates::kMaxRank;

  size_t count_ = 0;
  uint64_t hash_ = 0;
  std::array<uint64_t, kWordsOfCall + templates::kMaxTensors * kWordsOfTensor> words_;
};

// A model repeats a few layouts at ever new addresses, so a call like a recent one is launched
// without being planned again. Thread-safe; it never waits and never allocates.
class RecentCalls {
 public:
  // As attnjit_call_run. Every use must be with the same dispatcher.
  void run(Dispatcher& dispatcher, const GivenCall& call, void* workspace, size_t workspace_bytes,
           void* stream);

 private:
  struct Slot {
    std::atomic_flag busy;
    templates::Addresses addresses;
    std::array<templates::Footprint, templates::kWorkspace + 1> footprints;
    ReadyCall call;
    Layout layout;

    // Whether the range of anything written meets another's, at these addresses.
    bool may_overlap(const templates::Addresses& at) const;
  };

  std::array<Slot, 128> slots_;
};

}  // namespace attnjit::runtime
