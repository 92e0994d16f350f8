#pragma once

#include <array>
#include <cstdint>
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

// Throws unless a kernel can use the memory of this tensor, which is not empty.
void check_memory(const Tensor& tensor, std::string_view name, bool written);

// One call. A scalar of 0 selects its default.
struct Problem {
  const Operation* operation = nullptr;
  std::array<Tensor, kMaxTensors> tensors;
  std::array<double, kMaxScalars> scalars{};
  Precision precision = Precision::kFull;
  int compute_units = 0;                   // of the device; 0 stands for the target's usual number
  int64_t spare_bytes = int64_t{1} << 30;  // a call that would need more works in parts, if it can
};

}  // namespace attnjit::templates
