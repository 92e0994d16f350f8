#include "recent_calls.hpp"

#include <algorithm>
#include <bit>

namespace attnjit::runtime {

using templates::kWorkspace;

Layout::Layout(const GivenCall& call, const void* workspace) {
  uint64_t* end = words_.data();
  uint64_t hash = 0;
  const auto add = [&](uint64_t word) { hash = std::rotl(hash, 7) + (*end++ = word); };
  add(std::bit_cast<uintptr_t>(call.operation));
  for (const double scalar : std::span(call.scalars).first(call.operation->scalars.size()))
    add(std::bit_cast<uint64_t>(scalar));
  add(static_cast<uint64_t>(call.precision) << 1 | uint64_t{call.part != 0});
  add(reinterpret_cast<uintptr_t>(workspace) % templates::kWorkspacePeriod);
  for (uint64_t index = 0; index < call.operation->tensors.size(); ++index) {
    const DLTensor* tensor = call.tensors[index];
    if (tensor == nullptr) continue;
    const int rank = tensor->ndim;
    if (tensor->data == nullptr || address_of(*tensor) == 0 || rank < 0 ||
        rank > templates::kMaxRank || (rank > 0 && tensor->shape == nullptr)) {
      return;
    }
    const uint64_t has_strides = tensor->strides != nullptr;
    add(index << 24 | has_strides << 16 | rank << 8 |
        address_of(*tensor) % templates::kTensorPeriod);
    add(std::bit_cast<uint64_t>(tensor->device));
    add(std::bit_cast<uint32_t>(tensor->dtype));
    for (int d = 0; d < rank; ++d) add(tensor->shape[d]);
    for (int d = 0; has_strides != 0 && d < rank; ++d) add(tensor->strides[d]);
  }
  count_ = end - words_.data();
  hash_ = (hash ^ hash >> 32) * 0x9e3779b97f4a7c15 >> 32;
}

RecentCalls::Slot::Slot() {
  constexpr size_t kUsualTensors = 16, kUsualLaunches = 10;
  layout.reserve(kUsualTensors * 16);
  ranges.reserve(kUsualTensors + 1);
  call.launches.reserve(kUsualLaunches);
  call.part_ends.reserve(4);
  call.arguments.reserve(kUsualLaunches);
}

bool RecentCalls::Slot::may_overlap(const templates::Addresses& at) const {
  for (const Range& one : ranges) {
    if (!one.written) continue;
    const uintptr_t own = at[one.source];
    for (const Range& other : ranges) {
      const uintptr_t its = at[other.source];
      if (&other == &one || (other.source == one.in_place_of && its == own)) continue;
      if (its + other.bytes.begin < own + one.bytes.end &&
          own + one.bytes.begin < its + other.bytes.end) {
        return true;
      }
    }
  }
  return false;
}

void RecentCalls::Slot::remember(const Layout& of, const templates::Problem& problem,
                                 const ReadyCall& ready) {
  layout.clear();  // in case of an exception
  ranges.clear();
  for (int role = 0; role < std::ssize(problem.operation->tensors); ++role) {
    const templates::Tensor& tensor = problem.tensors[role];
    if (is_empty(tensor)) continue;
    ranges.push_back(
        {role, footprint_of(tensor), ready.outputs[role], in_place_input(problem, role)});
  }
  if (ready.workspace_bytes != 0)
    ranges.push_back({kWorkspace, {0, static_cast<int64_t>(ready.workspace_bytes)}, true, -1});
  call = ready;
  call.loaded_before = ready.launches.size();
  layout.assign(of.words().begin(), of.words().end());
}

RecentCalls::HeldSlot RecentCalls::Set::try_hold(size_t way) {
  return HeldSlot(slots[way].busy.test_and_set(std::memory_order_acquire) ? nullptr : &slots[way]);
}

RecentCalls::HeldSlot RecentCalls::Set::find(const Layout& layout) {
  for (size_t way = 0; way < kWays && !layout.words().empty(); ++way) {
    if (hashes[way].load(std::memory_order_relaxed) != layout.hash()) continue;
    HeldSlot slot = try_hold(way);
    if (slot && std::ranges::equal(slot->layout, layout.words())) return slot;
  }
  return nullptr;
}

RecentCalls::HeldSlot RecentCalls::Set::replace(const Layout& layout) {
  const size_t way = oldest.fetch_add(1, std::memory_order_relaxed) % kWays;
  HeldSlot slot = try_hold(way);
  if (slot) hashes[way].store(layout.hash(), std::memory_order_relaxed);
  return slot;
}

void RecentCalls::run(Dispatcher& dispatcher, const GivenCall& call, void* workspace,
                      size_t workspace_bytes, void* stream) {
  const Layout layout(call, workspace);
  templates::Addresses addresses{};
  for (size_t i = 0; i < call.operation->tensors.size(); ++i) {
    if (call.tensors[i] != nullptr) addresses[i] = address_of(*call.tensors[i]);
  }
  addresses[kWorkspace] = reinterpret_cast<uintptr_t>(workspace);

  Set& set = sets_[layout.hash() % sets_.size()];
  HeldSlot slot = set.find(layout);
  // Tensors that interleave are planned every time, which is where they are looked at closely.
  if (slot && (workspace != nullptr ? workspace_bytes : 0) >= slot->call.workspace_bytes &&
      !slot->call.is_stale() && !slot->may_overlap(addresses)) {
    slot->call.arguments.relocate(slot->addresses, addresses);
    slot->addresses = addresses;
    return dispatcher.launch(slot->call, stream, call.part);
  }

  templates::Problem problem;
  const Device& device = read_call(call, Data::kRequired, problem);
  templates::PlanMemory memory;
  const ReadyCall ready =
      dispatcher.get_ready(device, problem, workspace, workspace_bytes, &memory);
  if (!ready.launches.empty() && !layout.words().empty()) {
    if (!slot) slot = set.replace(layout);
    if (slot) {
      slot->remember(layout, problem, ready);
      slot->addresses = addresses;
    }
  }
  dispatcher.launch(ready, stream, call.part);
}

}  // namespace attnjit::runtime
