#include "templates/problem.hpp"

#include <fmt/ranges.h>

#include <algorithm>

#include "support/error.hpp"
#include "templates/operation.hpp"

namespace attnjit::templates {
namespace {

constexpr std::string_view kDTypeNames[] = {"none", "bf16",  "fp16", "fp32",
                                            "bool", "uint8", "int32"};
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

bool is_empty(const Tensor& tensor) {
  return !tensor || std::ranges::count(shape_of(tensor), 0) != 0;
}

Tensor dense_tensor(void* data, DType dtype, std::span<const int64_t> shape) {
  Tensor tensor{data, dtype, static_cast<int>(shape.size())};
  int64_t elements = 1;
  for (int d = tensor.rank - 1; d >= 0; --d) {
    tensor.shape.at(d) = shape[d];
    tensor.strides[d] = elements;
    if (__builtin_mul_overflow(elements, shape[d], &elements)) {
      fail(ErrorCode::kUnsupported, "a tensor of {} has more than 2^63 elements", shape);
    }
  }
  return tensor;
}

Tensor narrowed(Tensor tensor, int dimension, int64_t first, int64_t count) {
  if (!tensor) return tensor;
  tensor.data = add_bytes(tensor.data, first * tensor.strides[dimension] * size_of(tensor.dtype));
  tensor.shape[dimension] = count;
  return tensor;
}

Tensor selected(Tensor tensor, int dimension, int64_t index) {
  if (!tensor) return tensor;
  tensor = narrowed(tensor, dimension, index, 1);
  --tensor.rank;
  for (int d = dimension; d < tensor.rank; ++d) {
    tensor.shape[d] = tensor.shape[d + 1];
    tensor.strides[d] = tensor.strides[d + 1];
  }
  return tensor;
}

Tensor transposed(Tensor tensor, int one, int other) {
  std::swap(tensor.shape[one], tensor.shape[other]);
  std::swap(tensor.strides[one], tensor.strides[other]);
  return tensor;
}

Tensor reinterpreted(const Tensor& tensor, int64_t bytes, DType dtype,
                     std::initializer_list<int64_t> shape) {
  Tensor part = dense_tensor(add_bytes(tensor.data, bytes), dtype, shape);
  part.source = tensor.source;
  return part;
}

Extents::Extents(std::initializer_list<std::pair<std::string_view, int64_t>> named) {
  for (const auto& [name, extent] : named) set(name, extent);
}

std::optional<int64_t> Extents::find(std::string_view name) const {
  for (const auto& [known, extent] : std::span(named_).first(count_)) {
    if (known == name) return extent;
  }
  return std::nullopt;
}

int64_t Extents::operator[](std::string_view name) const {
  if (const auto extent = find(name)) return *extent;
  fail(ErrorCode::kInvalidArgument, "no tensor or scalar of the call gives the size '{}'", name);
}

void Extents::set(std::string_view name, int64_t extent) {
  size_t i = 0;
  while (i < count_ && named_[i].first != name) ++i;
  named_.at(i) = {name, extent};
  count_ = std::max(count_, i + 1);
}

int64_t Extents::batch() const {
  int64_t product = 1;
  for (const int64_t extent : batch_shape()) {
    if (__builtin_mul_overflow(product, extent, &product))
      fail(ErrorCode::kUnsupported, "a batch of {} is too large", batch_shape());
  }
  return product;
}

void Extents::set_batch(std::span<const int64_t> shape) {
  batch_rank_ = shape.size();
  std::ranges::copy(shape, batch_.begin());
}

const Tensor& required_tensor(const Problem& problem, int role, std::string_view by) {
  if (problem.tensors[role]) return problem.tensors[role];
  fail(ErrorCode::kInvalidArgument, "{} is missing, and {} needs it",
       problem.operation->tensors[role].name, by);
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
