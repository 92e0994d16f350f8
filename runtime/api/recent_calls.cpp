#include "recent_calls.hpp"

#include <algorithm>
#include <bit>
#include <memory>
#include <utility>

namespace attnjit::runtime {
namespace {

void point_at(const attnjit_attention& call, kernels::Args& args) {
  for (const Argument& argument : kArguments) {
    if (const DLTensor* tensor = call.*argument.given) {
      (args.*argument.view).data = reinterpret_cast<void*>(address_of(*tensor));
    }
  }
}

}  // namespace

Layout::Layout(const attnjit_attention& call, const void* workspace) {
  uint64_t* end = words_.data();
  uint64_t hash = 0;
  const auto add = [&](uint64_t word) { hash = std::rotl(hash, 7) + (*end++ = word); };
  add(std::bit_cast<uint64_t>(call.scale));
  add(raw_value(call.precision));
  add(reinterpret_cast<uintptr_t>(workspace) % templates::kWorkspacePeriod);
  if (workspace == nullptr) return;
  for (uint64_t index = 0; index < std::size(kArguments); ++index) {
    const DLTensor* tensor = call.*kArguments[index].given;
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

void RecentCalls::run(Dispatcher& dispatcher, const attnjit_attention& call, void* workspace,
                      size_t workspace_bytes, void* stream) {
  const Layout layout(call, workspace);
  Slot& slot = slots_[layout.hash() % slots_.size()];
  const auto launch = [&](const ReadyCall& ready) {
    if (ready.launch_count != 0) refuse_in_place(call);
    dispatcher.launch(ready, stream);
  };

  // A thread that finds the slot busy does without it.
  const auto release = [](Slot* held) { held->busy.clear(std::memory_order_release); };
  const std::unique_ptr<Slot, decltype(release)> held(
      slot.busy.test_and_set(std::memory_order_acquire) ? nullptr : &slot);
  if (held && slot.layout == layout && workspace_bytes >= slot.call.workspace_bytes) {
    point_at(call, slot.call.args);
    templates::move_workspace(slot.call.args, std::exchange(slot.workspace, workspace), workspace);
    return launch(slot.call);
  }

  templates::Problem problem;
  const Device& device = read_call(call, Data::kRequired, problem);
  const ReadyCall ready = dispatcher.get_ready(device, problem, workspace, workspace_bytes);
  launch(ready);
  if (held && !ready.stands_in) {
    slot.layout = layout;
    slot.workspace = workspace;
    slot.call = ready;
    slot.call.loaded_before = ready.launch_count;
  }
}

}  // namespace attnjit::runtime
