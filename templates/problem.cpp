#include "templates/problem.hpp"

#include <algorithm>

#include "support/error.hpp"
#include "templates/overlap.hpp"

namespace attnjit::templates {
namespace {

constexpr std::string_view kDTypeNames[] = {"none", "bf16", "fp16", "fp32", "bool"};
constexpr std::string_view kPrecisionNames[] = {"full", "bf16", "tf32"};

}  // namespace

std::string_view name_of(DType dtype) { return kDTypeNames[static_cast<int>(dtype)]; }
std::string_view name_of(Precision precision) {
  return kPrecisionNames[static_cast<int>(precision)];
}

DType parse_dtype(std::string_view name) {
  const auto* found = std::ranges::find(kDTypeNames, name);
  if (found != std::end(kDTypeNames)) return static_cast<DType>(found - kDTypeNames);
  fail(ErrorCode::kInvalidArgument, "unknown dtype '{}': use bf16, fp16 or fp32", name);
}

Precision parse_precision(std::string_view name) {
  const auto* found = std::ranges::find(kPrecisionNames, name);
  if (found != std::end(kPrecisionNames)) return static_cast<Precision>(found - kPrecisionNames);
  fail(ErrorCode::kInvalidArgument, "unknown precision '{}': use full, tf32 or bf16", name);
}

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

}  // namespace attnjit::templates
