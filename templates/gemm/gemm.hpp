// Matrix products, for any operation's plan. kernels/args.hpp says what an operand is.
//
// Tensors here are [outer, inner, rows, columns]. Leading dimensions may be left out, and an extent
// of 1 there is broadcast.
#pragma once

#include "templates/gemm/kernels/args.hpp"
#include "templates/operation.hpp"

namespace attnjit::templates::gemm {

using kernels::gemm::kGroup;

// The longest row of an operand.
constexpr int kMaxDepth = 1 << 20;

struct Operand {
  Tensor numbers;  // [..., rows, depth]
  Tensor units;    // float32 [..., rows, 1]; absent unless it is prepared
  Tensor bias;     // like the units; weights have one
  int terms = 1;
  int factors = 1;  // of a SwiGLU, whose rows alternate by groups
};

// The terms that float32 needs at this precision.
constexpr int terms_for(Precision precision) { return precision == Precision::kFull ? 2 : 1; }

// Whether a product can read a 16-bit tensor as it lies, with its rows or its depth dense.
bool is_operand(const Tensor& tensor);

// Where a prepared operand lies in packed bytes.
struct PackedOperand {
  int64_t rows, depth;  // of one factor
  int terms, factors = 1;
  int64_t offset = 0;

  // The offset of what may follow it.
  int64_t end() const;

  // `packed` is [bytes] or, for several operands of this layout, [inner, bytes].
  Operand in(const Tensor& packed) const;
};

// The part of an operand that has these rows.
Operand rows_of(const Operand& operand, int64_t first, int64_t count);

// Rows that are [batch, samples, positions], for a tensor that has only [batch, positions].
struct Samples {
  int count = 1, positions = 1;
};

// row = norm(source) * scale + shift. Each part may be left out. A scale or shift of one row serves
// all.
struct Prologue {
  bool normalises = false;
  double eps = 0;
  Tensor scale, shift;
  Samples samples;
  bool rms = false;  // the norm leaves the mean in
};

// out = residual + gate * activation(a b^T + bias). Each part may be left out. With a `b` of
// several factors, the activation takes their SwiGLU.
struct Epilogue {
  enum Activation : uint8_t {
    kNone,
    kRelu,
    kSaturate,  // to the range of float16
    kSigmoid,   // of the first `sigmoid_columns`, which are whole groups
    kGlu,       // in place of a SwiGLU: the first of two factors, times the sigmoid of the second
  };

  bool adds_bias = false;
  Activation activation = kNone;
  int sigmoid_columns = 0;
  Tensor gate;  // float32
  Samples samples;
  Tensor residual;
  bool may_split = false;  // a long depth into parts, if there are too few tiles to fill the GPU
  bool one_tile = false;   // that of large products, so that no size needs another compile
};

// Adds the launches of prologues and products to a plan.
class Planner {
 public:
  Planner(const Target& target, const Problem& problem, Plan& plan);

  // Room in the workspace for a prepared operand with the shape of `like`.
  Operand take(const Tensor& like, int terms);
  Operand take(int64_t rows, int64_t depth, int terms);

  void prepare(const Tensor& source, const Prologue& prologue, const Operand& into);

  // Prepares one factor of weights: `weight` times `scale`, if there is one, and `bias`, [rows], or
  // else zeros. It has one kernel for all depths.
  void prepare_weights(const Tensor& weight, const Tensor& scale, const Tensor& bias,
                       const Operand& into, int factor = 0);

  // Takes room for weights that have one `factors` for each, and prepares them.
  Operand take_weights(std::initializer_list<Tensor> factors, const Tensor& bias, int terms);

  // Both operands are prepared, or neither is and there is no epilogue.
  void multiply(const Operand& a, const Operand& b, const Tensor& out, const Epilogue& = {});

  // The SwiGLU of a `b` of two factors, with one term and no bias, as the next product's operand.
  // That product's weights must be scaled by the product of the two factors' units.
  void multiply_into_operand(const Operand& a, const Operand& b, const Operand& out,
                             bool one_tile = false);

 private:
  const Target& target_;
  Plan& plan_;
  int compute_units_;
};

// For Operation::variants. Which tile a product has depends on its sizes, so this adds all the
// others of each product among `variants`.
std::vector<Variant> with_every_tile(std::vector<Variant> variants);

}  // namespace attnjit::templates::gemm
