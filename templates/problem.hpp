#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <string_view>

namespace attnjit::templates {

struct Operation;

enum class DType : int32_t { kNone, kBF16, kF16, kF32, kBool };
enum class Precision : int32_t { kFull, kBF16, kTF32 };

std::string_view name_of(DType dtype);  // "none", "bf16", "fp16", "fp32", "bool"
DType parse_dtype(std::string_view name);
std::string_view name_of(Precision precision);
Precision parse_precision(std::string_view name);
constexpr int size_of(DType dtype) {
  return dtype == DType::kF32 ? 4 : dtype == DType::kBool ? 1 : 2;
}

constexpr int kMaxRank = 8, kMaxTensors = 16, kMaxScalars = 8;

// A view of device memory. Strides count elements. The host never follows `data`.
struct Tensor {
  void* data = nullptr;
  DType dtype = DType::kNone;  // kNone: the tensor is absent
  int rank = 0;
  std::array<int64_t, kMaxRank> shape;
  std::array<int64_t, kMaxRank> strides;

  explicit operator bool() const { return dtype != DType::kNone; }
};

inline std::span<const int64_t> shape_of(const Tensor& tensor) {
  return std::span(tensor.shape).first(tensor.rank);
}

// An address on the device may be null or point anywhere, so it is moved as a number.
inline void* add_bytes(void* address, int64_t bytes) {
  return reinterpret_cast<void*>(reinterpret_cast<uintptr_t>(address) + bytes);
}

// One call. A scalar of 0 selects its default.
struct Problem {
  const Operation* operation = nullptr;
  std::array<Tensor, kMaxTensors> tensors;
  std::array<double, kMaxScalars> scalars{};
  Precision precision = Precision::kFull;
  int compute_units = 0;                   // of the device; 0 stands for the target's usual number
  int64_t spare_bytes = int64_t{1} << 30;  // a call that would need more works in parts, if it can
};

// Throws if the tensor is absent, saying who needs it.
const Tensor& required_tensor(const Problem& problem, int role, std::string_view by);

// A dimension of a call, with each tensor's stride along it. That is 0 where it is broadcast.
struct Dimension {
  int64_t extent = 1;
  std::array<int64_t, kMaxTensors> strides{};
};
using Dimensions = std::array<Dimension, kMaxRank>;

// Enters the strides of a tensor that should have the shape `wanted`, and returns whether it has.
// It may be broadcast along the first `broadcast` dimensions.
bool enter_strides(const Problem& problem, int role, std::span<const int64_t> wanted, int broadcast,
                   Dimensions& dimensions);

// Joins each run of dimensions that every tensor steps through with one stride, and returns how
// many that leaves in `to`. If they do not fit, the error names `shape` and `tensors`.
size_t merge_dimensions(std::span<const Dimension> from, std::span<Dimension> to,
                        std::span<const int64_t> shape, std::string_view tensors);

}  // namespace attnjit::templates
