// Tensors as the GEMM's kernels see them.
#pragma once

#include "templates/gemm/gemm.hpp"

namespace attnjit::templates::gemm {

enum Axis : uint8_t { kOuter, kInner, kRows, kColumns };

// With all four dimensions, and the stride 0 wherever the extent is 1. An absent tensor stays so.
Tensor as_matrices(const Tensor& tensor);

// Whether each row is dense, starts at a multiple of 16 bytes, and has a multiple of 8 numbers.
bool has_aligned_rows(const Tensor& tensor);

// Whether an operand's rows are dense in memory, and not its depth.
bool is_transposed(const Tensor& numbers);

void bind(Plan& plan, kernels::gemm::Matrices& member, const Tensor& tensor);
void bind(Plan& plan, kernels::TensorMap& member, const Tensor& numbers);

kernels::gemm::SharedRows shared_rows(const Samples& samples);

}  // namespace attnjit::templates::gemm
