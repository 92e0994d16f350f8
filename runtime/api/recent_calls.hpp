#pragma once

#include <attnjit/attnjit.h>

#include <array>
#include <atomic>
#include <memory>
#include <vector>

#include "runtime/dispatcher.hpp"
#include "templates/overlap.hpp"
#include "tensors.hpp"

namespace attnjit::runtime {

// All of a call that its checks, its plan and its kernels depend on. Of an address, that is only
// the alignment.
class Layout {
 public:
  Layout(const GivenCall& call, const void* workspace);

  // A call with a missing part has none.
  std::span<const uint64_t> words() const { return std::span(words_).first(count_); }
  uint64_t hash() const { return hash_; }

 private:
  static constexpr size_t kWordsOfCall = 3 + templates::kMaxScalars;
  static constexpr size_t kWordsOfTensor = 3 + 2 * templates::kMaxRank;

  size_t count_ = 0;
  uint64_t hash_ = 0;
  std::array<uint64_t, kWordsOfCall + templates::kMaxTensors * kWordsOfTensor> words_;
};

// A model repeats a few layouts at ever new addresses, so a call like a recent one is launched
// without being planned again. Thread-safe, and it never waits. It allocates only to plan a call of
// more than about ten launches.
class RecentCalls {
 public:
  // As attnjit_call_run. Every use must be with the same dispatcher.
  void run(Dispatcher& dispatcher, const GivenCall& call, void* workspace, size_t workspace_bytes,
           void* stream);

 private:
  // What a call touches of one source.
  struct Range {
    int source;
    templates::Footprint bytes;
    bool written;
    int in_place_of;  // a source that it may coincide with, or -1
  };

  struct Slot {
    Slot();

    // Whether the range of anything written meets another's, at these addresses.
    bool may_overlap(const templates::Addresses& at) const;
    void remember(const Layout& of, const templates::Problem& problem, const ReadyCall& ready);

    std::atomic_flag busy;
    std::vector<uint64_t> layout;
    std::vector<Range> ranges;
    templates::Addresses addresses;
    ReadyCall call;
  };

  struct Release {
    void operator()(Slot* slot) const { slot->busy.clear(std::memory_order_release); }
  };
  using HeldSlot = std::unique_ptr<Slot, Release>;

  // A layout may be in any slot of one set. A thread that finds its slot busy fills another.
  struct Set {
    static constexpr size_t kWays = 8;

    HeldSlot find(const Layout& layout);
    HeldSlot replace(const Layout& layout);
    HeldSlot try_hold(size_t way);

    std::array<std::atomic<uint64_t>, kWays> hashes{};  // only a hint, to be read without holding
    std::atomic<size_t> oldest = 0;
    std::array<Slot, kWays> slots;
  };

  std::array<Set, 16> sets_;
};

}  // namespace attnjit::runtime
