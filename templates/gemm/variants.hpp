// What the GEMM's kernels are specialised on.
#pragma once

#include "templates/gemm/gemm.hpp"

namespace attnjit::templates::gemm {

using kernels::gemm::Tiling;

// No call names these two. They own the kernels, so that all operations share them in the cache.
extern const Operation kPrologues, kProducts;
enum ProductKernel : uint8_t { kProduct, kSumSplits };

// Their fields.

struct PrepareKind {
  enum Step : uint8_t { kNorm = 1, kScale = 2, kShift = 4, kRmsNorm = 8 };

  kernels::gemm::PrepareConfig config;
  int32_t steps;
};

struct ProductKind {
  enum Step : uint16_t {
    kScale = 1 << 0,
    kBias = 1 << 1,
    kRelu = 1 << 2,
    kSaturate = 1 << 3,
    kSigmoid = 1 << 4,
    kGate = 1 << 5,
    kResidual = 1 << 6,
    kSwigluOperand = 1 << 7,
    kGlu = 1 << 8,
  };

  DType type;
  int32_t terms;
  int32_t a_transposed, b_transposed;
  DType out_type;  // kNone if the epilogue takes any types, strides and alignment
  int32_t factors;
  int32_t steps;
  int32_t size_class;  // which of the usual tiles a plan has chosen; each is tuned apart
};

// ---- tiles.cpp ----

extern const TuningSpace kTilings;

kernels::gemm::Config config_of(const Variant& variant);

// The sizes that decide which tile is fastest.
struct Work {
  int64_t rows, columns, depth, matrices;
  int compute_units;
};

Variant product_variant(const Target& target, const ProductKind& kind, const Work& work);

}  // namespace attnjit::templates::gemm
