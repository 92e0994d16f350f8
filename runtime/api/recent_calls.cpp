#include "recent_calls.hpp"

#include <algorithm>
#include <bit>
#include <memory>

namespace attnjit::runtime {

using templates::kWorkspace;

Layout::Layout(const GivenCall& call, const void* workspace) {
  uint64_t* end = words_.data();
  uint64_t hash = 0;
  const auto add = [&](uint64_t word) { hash = std::rotl(hash, 7) + (*end++ = word); };
  add(std::bit_cast<uintptr_t>(call.operation));
  for (const double scalar : call.scalars) add(std::bit_cast<uint64_t>(scalar));
  add(call.precision);
  add(reinterpret_cast<uintptr_t>(workspace) % templates::kWorkspacePeriod);
  if (workspace == nullptr) return;
  for (uint64_t index = 0; index < call.tensors.size(); ++index) {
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

bool Layout::operator==(const Layout& other) const {
  return count_ != 0 && std::ranges::equal(std::span(words_).first(count_),
                                           std::span(other.words_).first(other.count_));
}

bool RecentCalls::Slot::may_overlap(const templates::Addresses& at) const {
  for (uint32_t written = call.outputs | 1U << kWorkspace; written != 0; written &= written - 1) {
    const int i = std::countr_zero(written);
    for (int j = 0; j <= kWorkspace; ++j) {
      if (at[j] == at[i] && (call.in_place >> i & call.in_place >> j & 1) != 0) continue;
      if (j != i && at[j] != 0 && at[j] + footprints[j].begin < at[i] + footprints[i].end &&
          at[i] + footprints[i].begin < at[j] + footprints[j].end) {
        return true;
      }
    }
  }
  return false;
}

void RecentCalls::run(Dispatcher& dispatcher, const GivenCall& call, void* workspace,
                      size_t workspace_bytes, void* stream) {
  const Layout layout(call, workspace);
  Slot& slot = slots_[layout.hash() % slots_.size()];
  templates::Addresses addresses{};
  for (int i = 0; i < kWorkspace; ++i) {
    if (call.tensors[i] != nullptr) addresses[i] = address_of(*call.tensors[i]);
  }
  addresses[kWorkspace] = reinterpret_cast<uintptr_t>(workspace);

  // A thread that finds the slot busy does without it.
  const auto release = [](Slot* held) { held->busy.clear(std::memory_order_release); };
  const std::unique_ptr<Slot, decltype(release)> held(
      slot.busy.test_and_set(std::memory_order_acquire) ? nullptr : &slot);
  // Tensors that interleave are planned every time, which is where they are looked at closely.
  if (held && slot.layout == layout && workspace_bytes >= slot.call.workspace_bytes &&
      !slot.may_overlap(addresses)) {
    slot.call.arguments.relocate(slot.addresses, addresses);
    slot.addresses = addresses;
    return dispatcher.launch(slot.call, stream);
  }

  templates::Problem problem;
  const Device& device = read_call(call, Data::kRequired, problem);
  const ReadyCall ready = dispatcher.get_ready(device, problem, workspace, workspace_bytes);
  dispatcher.launch(ready, stream);
  if (!held || ready.stands_in || ready.launch_count == 0) return;
  slot.layout = layout;
  slot.addresses = addresses;
  std::ranges::transform(problem.tensors, slot.footprints.begin(), templates::footprint_of);
  slot.footprints[kWorkspace] = {0, static_cast<int64_t>(ready.workspace_bytes)};
  slot.call = ready;
  slot.call.loaded_before = ready.launch_count;
}

}  // namespace attnjit::runtime
