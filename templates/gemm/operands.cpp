#include "templates/gemm/operands.hpp"

#include <bit>

namespace attnjit::templates::gemm {
namespace {

using kernels::ceil_div;

// A tile's offsets have 32 bits, and a tensor map's strides 40.
constexpr int64_t kMaxLineStride = int64_t{1} << 22, kMaxMatrixStride = int64_t{1} << 38;

constexpr int64_t padded(int64_t count, int64_t multiple) {
  return ceil_div(count, multiple) * multiple;
}

int64_t all_rows(const PackedOperand& layout) {
  return layout.factors > 1 ? padded(layout.rows, kGroup) * layout.factors : layout.rows;
}
int64_t all_depth(const PackedOperand& layout) {
  return padded(layout.depth, kernels::kMmaK) * layout.terms;
}
int64_t vector_bytes(const PackedOperand& layout) { return padded(all_rows(layout) * 4, 256); }

kernels::gemm::Divisor divisor(int value) {
  const auto number = static_cast<uint32_t>(value);
  const auto shift = static_cast<uint32_t>(31 + std::bit_width(number - 1));
  return {number, static_cast<uint32_t>(ceil_div<uint64_t>(uint64_t{1} << shift, number)), shift};
}

}  // namespace

Tensor as_matrices(const Tensor& tensor) {
  if (!tensor) return tensor;
  Tensor matrices = tensor;
  matrices.rank = 4;
  for (int d = 0, own = tensor.rank - 4; d < 4; ++d, ++own) {
    matrices.shape[d] = own >= 0 ? tensor.shape[own] : 1;
    matrices.strides[d] = matrices.shape[d] == 1 ? 0 : tensor.strides[own];
  }
  return matrices;
}

bool has_aligned_rows(const Tensor& tensor) {
  const Tensor t = as_matrices(tensor);
  const int64_t unit = 16 / size_of(t.dtype);
  return reinterpret_cast<uintptr_t>(t.data) % 16 == 0 && t.strides[kColumns] == 1 &&
         t.shape[kColumns] % 8 == 0 && t.strides[kRows] % unit == 0 &&
         t.strides[kInner] % unit == 0 && t.strides[kOuter] % unit == 0;
}

bool is_transposed(const Tensor& numbers) { return as_matrices(numbers).strides[kColumns] != 1; }

bool is_operand(const Tensor& tensor) {
  Tensor t = as_matrices(tensor);
  if (is_transposed(t)) t = transposed(t, kRows, kColumns);
  const auto within = [&](int axis, int64_t least, int64_t most) {
    return t.shape[axis] == 1 || (t.strides[axis] >= least && t.strides[axis] <= most);
  };
  return size_of(t.dtype) == 2 && has_aligned_rows(t) && within(kRows, 8, kMaxLineStride) &&
         within(kInner, 0, kMaxMatrixStride) && within(kOuter, 0, kMaxMatrixStride);
}

// The units, the bias, and then the numbers.
int64_t PackedOperand::end() const {
  return offset + 2 * vector_bytes(*this) + padded(all_rows(*this) * all_depth(*this) * 2, 256);
}

Operand PackedOperand::in(const Tensor& packed) const {
  const auto part = [&](int64_t start, DType dtype, int64_t columns) {
    const bool several = packed.rank == 2;
    Tensor tensor = reinterpreted(packed, offset + start, dtype,
                                  {several ? packed.shape[0] : 1, all_rows(*this), columns});
    if (several) tensor.strides[0] = packed.strides[0] / size_of(dtype);
    return as_matrices(tensor);
  };
  return {.numbers = part(2 * vector_bytes(*this), DType::kF16, all_depth(*this)),
          .units = part(0, DType::kF32, 1),
          .bias = part(vector_bytes(*this), DType::kF32, 1),
          .terms = terms,
          .factors = factors};
}

Operand rows_of(const Operand& operand, int64_t first, int64_t count) {
  Operand part = operand;
  for (Tensor* tensor : {&part.numbers, &part.units, &part.bias}) {
    if (*tensor) *tensor = narrowed(*tensor, tensor->rank - 2, first, count);
  }
  return part;
}

void bind(Plan& plan, kernels::gemm::Matrices& member, const Tensor& tensor) {
  if (!tensor) return;
  const Tensor t = as_matrices(tensor);
  member = {nullptr,          t.strides[kOuter],   t.strides[kInner],
            t.strides[kRows], t.strides[kColumns], static_cast<int>(t.dtype)};
  plan.bind(member.data, t);
}

void bind(Plan& plan, kernels::TensorMap& member, const Tensor& numbers) {
  Tensor t = as_matrices(numbers);
  if (is_transposed(t)) t = transposed(t, kRows, kColumns);
  member.extents[0] = t.shape[kColumns];
  for (int i = 1; i < 4; ++i) {
    const int64_t stride = t.strides[kColumns - i];
    member.extents[i] = stride == 0 ? 1 : t.shape[kColumns - i];
    member.strides[i - 1] = 2 * (stride == 0 ? t.shape[kColumns] : stride);
  }
  plan.bind(member.data, t);
}

kernels::gemm::SharedRows shared_rows(const Samples& samples) {
  return {divisor(samples.positions), divisor(samples.count)};
}

}  // namespace attnjit::templates::gemm
