#include "templates/plan.hpp"

#include <algorithm>
#include <limits>

#include "support/error.hpp"
#include "templates/operation.hpp"
#include "templates/overlap.hpp"

namespace attnjit::templates {
namespace {

// Throws unless a kernel can use the memory of this tensor, which is not empty.
void check_memory(const Tensor& tensor, std::string_view name, bool written) {
  constexpr ErrorCode kInvalid = ErrorCode::kInvalidArgument;
  if (tensor.data == nullptr) fail(kInvalid, "the data pointer of {} is null", name);
  if (reinterpret_cast<uintptr_t>(tensor.data) % size_of(tensor.dtype) != 0) {
    fail(kInvalid, "the data of {} is not aligned to its {}-byte elements", name,
         size_of(tensor.dtype));
  }
  for (int d = 0; written && d < tensor.rank; ++d) {
    if (!overlaps_itself(tensor, d)) continue;
    fail(kInvalid, "{} is written to, but overlaps itself: its dimension {} has a stride of {}",
         name, d, tensor.strides[d]);
  }
}

}  // namespace

std::byte* Arguments::take(size_t bytes) {
  if (end_ + kMaxParameterBytes > bytes_.size()) fail(ErrorCode::kInternal, "too many parameters");
  newest_ = std::exchange(end_, end_ + (bytes + 15) / 16 * 16);
  return &bytes_[newest_];
}

void Arguments::append(const Arguments& inner) {
  std::memcpy(take(inner.end_), inner.bytes_.data(), inner.end_);
  for (const Pointer pointer : std::span(inner.pointers_).first(inner.pointer_count_)) {
    pointers_.at(pointer_count_++) = {static_cast<uint16_t>(newest_ + pointer.offset), kWorkspace};
  }
}

void Arguments::relocate(const Addresses& from, const Addresses& to) {
  for (const auto [offset, source] : std::span(pointers_).first(pointer_count_)) {
    uintptr_t address;
    std::memcpy(&address, &bytes_[offset], sizeof address);
    address += to[source] - from[source];
    std::memcpy(&bytes_[offset], &address, sizeof address);
  }
}

Plan make_plan(const Target& target, const Problem& problem, void* workspace) {
  Plan plan{.workspace = reinterpret_cast<uintptr_t>(workspace)};
  problem.operation->plan(target, problem, plan);
  for (size_t i = 0; i < plan.launch_count; ++i) launch_shape(plan.launches[i], plan.parameter(i));
  for (size_t i = 0; i < problem.operation->tensors.size() && plan.launch_count != 0; ++i) {
    if (!problem.tensors[i]) continue;
    check_memory(problem.tensors[i], problem.operation->tensors[i], (plan.outputs >> i & 1) != 0);
  }
  return plan;
}

uint32_t checked_blocks(double blocks) {
  constexpr int kMaxBlocks = std::numeric_limits<int32_t>::max();
  if (blocks > kMaxBlocks) {
    fail(ErrorCode::kUnsupported,
         "the call needs {:.0f} blocks, and the limit is {}: split its rows", blocks, kMaxBlocks);
  }
  return static_cast<uint32_t>(blocks);
}

LaunchShape launch_shape(const Variant& variant, Parameter parameter) {
  const Operation& operation = *variant.signature.operation;
  const uint32_t blocks = checked_blocks(operation.blocks(variant, parameter));
  return {
      {std::min(blocks, kernels::kGridWidth), kernels::ceil_div(blocks, kernels::kGridWidth), 1},
      static_cast<uint32_t>(operation.resources(variant).threads)};
}

uint32_t dynamic_shared_bytes(const Variant& variant) {
  const bool dynamic = variant.target->vendor == Vendor::kNvidia;
  return dynamic ? variant.signature.operation->resources(variant).shared_bytes : 0;
}

}  // namespace attnjit::templates
