#pragma once

#include <array>
#include <cstdint>
#include <initializer_list>
#include <optional>
#include <span>
#include <string_view>

namespace attnjit::templates {

struct Operation;

enum class DType : int32_t { kNone, kBF16, kF16, kF32, kBool, kU8, kI32 };
enum class Precision : int32_t { kFull, kBF16, kTF32 };

std::string_view name_of(DType dtype);  // "none", "bf16", "fp16", "fp32", "bool", "uint8", "int32"
DType parse_dtype(std::string_view name);
std::string_view name_of(Precision precision);
Precision parse_precision(std::string_view name);
constexpr int size_of(DType dtype) {
  if (dtype == DType::kF32 || dtype == DType::kI32) return 4;
  return dtype == DType::kBool || dtype == DType::kU8 ? 1 : 2;
}
constexpr bool is_float(DType dtype) {
  return dtype == DType::kBF16 || dtype == DType::kF16 || dtype == DType::kF32;
}

constexpr int kMaxRank = 8, kMaxTensors = 64, kMaxScalars = 16;

// A *role* is an index into an operation's tensors. A *source* is the memory that a pointer leads
// into: the tensor with that role, or the call's workspace.
constexpr int kWorkspace = kMaxTensors;

// A view of device memory. Strides count elements. The host never follows `data`.
struct Tensor {
  void* data = nullptr;
  DType dtype = DType::kNone;  // kNone: the tensor is absent
  int rank = 0;
  std::array<int64_t, kMaxRank> shape;
  std::array<int64_t, kMaxRank> strides;
  int source = kWorkspace;  // an operation's planner gets each tensor with its own role here

  explicit operator bool() const { return dtype != DType::kNone; }
};

inline std::span<const int64_t> shape_of(const Tensor& tensor) {
  return std::span(tensor.shape).first(tensor.rank);
}

// An address on the device may be null or point anywhere, so it is moved as a number.
inline void* add_bytes(void* address, int64_t bytes) {
  return reinterpret_cast<void*>(reinterpret_cast<uintptr_t>(address) + bytes);
}

// Whether it has no elements. An absent tensor has none.
bool is_empty(const Tensor& tensor);

// Dense memory at `data`.
Tensor dense_tensor(void* data, DType dtype, std::span<const int64_t> shape);

// Parts of a tensor, with its source: as `narrow`, `select` and `transpose` in PyTorch, and a dense
// tensor that begins `bytes` past its first element.
Tensor narrowed(Tensor tensor, int dimension, int64_t first, int64_t count);
Tensor selected(Tensor tensor, int dimension, int64_t index);
Tensor transposed(Tensor tensor, int one, int other);
Tensor reinterpreted(const Tensor& tensor, int64_t bytes, DType dtype,
                     std::initializer_list<int64_t> shape);

// What the names in an operation's shapes stand for, in one call.
class Extents {
 public:
  Extents() = default;
  Extents(std::initializer_list<std::pair<std::string_view, int64_t>> named);

  std::optional<int64_t> find(std::string_view name) const;
  int64_t operator[](std::string_view name) const;  // throws if there is none
  void set(std::string_view name, int64_t extent);

  // The dimensions that "..." stands for, and their product.
  std::span<const int64_t> batch_shape() const { return std::span(batch_).first(batch_rank_); }
  int64_t batch() const;
  void set_batch(std::span<const int64_t> shape);

 private:
  std::array<std::pair<std::string_view, int64_t>, 24> named_;
  std::array<int64_t, kMaxRank> batch_{};
  size_t count_ = 0, batch_rank_ = 0;
};

// One call. A scalar of 0 selects its default.
struct Problem {
  const Operation* operation = nullptr;
  std::array<Tensor, kMaxTensors> tensors;
  std::array<double, kMaxScalars> scalars{};
  Precision precision = Precision::kFull;
  int compute_units = 0;                   // of the device; 0 stands for the target's usual number
  int64_t spare_bytes = int64_t{1} << 30;  // a call that would need more works in parts, if it can
  bool host_products = false;              // the caller offers to compute plain matrix products
  Extents extents;                         // the schema's check finds them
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
