#include "templates/problem.hpp"

#include <fmt/ranges.h>

#include <algorithm>

#include "support/error.hpp"
#include "templates/operation.hpp"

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

const Tensor& required_tensor(const Problem& problem, int role, std::string_view by) {
  if (problem.tensors[role]) return problem.tensors[role];
  fail(ErrorCode::kInvalidArgument, "{} is missing, and {} needs it",
       problem.operation->tensors[role], by);
}

bool enter_strides(const Problem& problem, int role, std::span<const int64_t> wanted, int broadcast,
                   Dimensions& dimensions) {
  const Tensor& tensor = problem.tensors[role];
  const int rank = static_cast<int>(wanted.size());
  for (int d = 0, own = tensor.rank - rank; d < rank; ++d, ++own) {
    const int64_t extent = own >= 0 ? tensor.shape[own] : 1;
    if (extent < 0 || (extent != wanted[d] && (extent != 1 || d >= broadcast))) return false;
    if (extent > 1) dimensions[d].strides[role] = tensor.strides[own];
  }
  return tensor.rank <= rank;
}

size_t merge_dimensions(std::span<const Dimension> from, std::span<Dimension> to,
                        std::span<const int64_t> shape, std::string_view tensors) {
  size_t count = 0;
  for (const Dimension& next : from) {
    if (next.extent == 1) continue;
    const auto continues = [&](int64_t outer, int64_t own) { return outer == own * next.extent; };
    if (count == 0 || !std::ranges::equal(to[count - 1].strides, next.strides, continues)) ++count;
    if (count > to.size()) {
      fail(ErrorCode::kUnsupported,
           "the leading dimensions of {} do not merge into {} or fewer, given the strides and "
           "broadcasts of {}: expand or copy one of them",
           shape, to.size(), tensors);
    }
    to[count - 1] = {to[count - 1].extent * next.extent, next.strides};
  }
  return count;
}

}  // namespace attnjit::templates
