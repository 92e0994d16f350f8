#pragma once

#include <attnjit/attnjit.h>

#include <array>
#include <atomic>

#include "runtime/dispatcher.hpp"
#include "tensors.hpp"

namespace attnjit::runtime {

// All of a call that its checks, its plan and its kernels depend on. Of an address, that is only
// the alignment.
class Layout {
 public:
  // An empty layout equals none, not even itself. A call with a missing part gets one too.
  Layout() = default;
  Layout(const attnjit_attention& call, const void* workspace);

  uint64_t hash() const { return hash_; }
  bool operator==(const Layout& other) const;

 private:
  static constexpr size_t kWordsOfCall = 3, kWordsOfTensor = 3 + 2 * templates::kMaxRank;

  size_t count_ = 0;
  uint64_t hash_ = 0;
  std::array<uint64_t, kWordsOfCall + std::size(kArguments) * kWordsOfTensor> words_;
};

// A model repeats a few layouts at ever new addresses, so a call like a recent one is launched
// without being planned again. Thread-safe; it never waits and never allocates.
class RecentCalls {
 public:
  // As attnjit_run. Every use must be with the same dispatcher.
  void run(Dispatcher& dispatcher, const attnjit_attention& call, void* workspace,
           size_t workspace_bytes, void* stream);

 private:
  struct Slot {
    std::atomic_flag busy;
    const void* workspace = nullptr;
    ReadyCall call;
    Layout layout;
  };

  std::array<Slot, 128> slots_;
};

}  // namespace attnjit::runtime
