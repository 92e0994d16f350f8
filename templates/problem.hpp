#pragma once

#include <array>
#include <cstdint>
#include <string_view>

namespace attnjit::templates {

enum class DType : uint8_t { kNone, kBF16, kF16, kF32, kBool };
enum class Precision : uint8_t { kFull, kBF16 };

std::string_view name_of(DType dtype);  // "none", "bf16", "fp16", "fp32", "bool"
DType parse_dtype(std::string_view name);
constexpr int size_of(DType dtype) {
  return dtype == DType::kF32 ? 4 : dtype == DType::kBool ? 1 : 2;
}

constexpr int kMaxRank = 8;
constexpr int kMaxHeadDim = 128;
constexpr int kMaxHeads = 256;
constexpr int kMaxLength = 1 << 20;

// A view of device memory. Strides count elements. The host never follows `data`.
struct Tensor {
  void* data = nullptr;
  DType dtype = DType::kNone;  // kNone: the tensor is absent
  int rank = 0;
  std::array<int64_t, kMaxRank> shape;
  std::array<int64_t, kMaxRank> strides;

  explicit operator bool() const { return dtype != DType::kNone; }
};

// One call. The fields mean what those of attnjit_attention in the C API mean.
struct Problem {
  Tensor q, k, v, bias, mask, gate, out, lse, stats;
  Tensor grad_out, grad_q, grad_k, grad_v, grad_bias, grad_gate;
  double scale = 0;
  Precision precision = Precision::kFull;
};

}  // namespace attnjit::templates
