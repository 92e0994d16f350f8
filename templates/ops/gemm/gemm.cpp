// out = residual + activation(norm(a) b + bias), of which all but the product is optional.
#include "templates/gemm/gemm.hpp"

#include "support/error.hpp"
#include "templates/gemm/operands.hpp"

namespace attnjit::templates::gemm {
namespace {

using enum TensorSpec::Trait;

enum Role : uint8_t { kA, kB, kBGate, kBias, kPacked, kNormWeight, kNormBias, kResidual, kOut };
constexpr TensorSpec kTensors[] = {
    {"a", "... m k", kBroadcastBatch},
    {"b", "... k n", kBroadcastBatch, "float", "packed"},
    {"b_gate", "k n", kOptional, "float", "packed"},
    {"bias", "n", kOptional, "float", "packed"},
    {"packed", "bytes", kOptional | kDense, "uint8"},
    {"norm_weight", "k", kOptional},
    {"norm_bias", "k", kOptional},
    {"residual", "... m n", kOptional | kBroadcast},
    {.name = "out", .shape = "... m n", .traits = kOutput, .in_place_of = "residual"}};

// `n` and `swiglu` say what `packed` holds.
enum Scalar : uint8_t { kNorm, kEps, kRelu, kN, kSwiglu };
constexpr ScalarSpec kScalars[] = {{"norm", ScalarSpec::kFlag},
                                   {"eps", ScalarSpec::kReal, 1e-5, 1e-30, 1},
                                   {"relu", ScalarSpec::kFlag},
                                   {"n", ScalarSpec::kCount},
                                   {"swiglu", ScalarSpec::kFlag}};

enum Layout : int32_t { kDenseDepth, kDenseRows, kStrided };

struct Fields {
  int32_t k, n;
  Precision precision;
  int32_t swiglu;
  DType b, b_gate, bias;
  Layout b_layout, b_gate_layout;
  DType dtype, norm_weight, norm_bias, residual, out;
  int32_t packed, norm, relu;
  Layout a_layout;
  int32_t strided_out;
};

constexpr Field optional_field(std::string_view name, size_t offset, Field::Kind kind,
                               int limit = 0) {
  return {.name = name,
          .offset = offset,
          .kind = kind,
          .label = name,
          .limit = limit,
          .title = name,
          .says = {"off", "on"},
          .optional = true};
}

// The packing has the first of these.
constexpr size_t kPackingFieldCount = 9;
#define OPTIONAL(name, ...) optional_field(#name, offsetof(Fields, name), Field::__VA_ARGS__)
constexpr Field kFields[] = {size_field("k", offsetof(Fields, k), kMaxDepth),
                             size_field("n", offsetof(Fields, n), 1 << 28),
                             precision_field(offsetof(Fields, precision)),
                             OPTIONAL(swiglu, kSwitch),
                             OPTIONAL(b, kOtherType),
                             OPTIONAL(b_gate, kOtherType),
                             OPTIONAL(bias, kOtherType),
                             OPTIONAL(b_layout, kChoice, kStrided),
                             OPTIONAL(b_gate_layout, kChoice, kStrided),
                             dtype_field(offsetof(Fields, dtype)),
                             OPTIONAL(norm_weight, kOtherType),
                             OPTIONAL(norm_bias, kOtherType),
                             OPTIONAL(residual, kOtherType),
                             OPTIONAL(out, kOtherType),
                             OPTIONAL(packed, kSwitch),
                             OPTIONAL(norm, kSwitch),
                             OPTIONAL(relu, kSwitch),
                             OPTIONAL(a_layout, kChoice, kStrided),
                             OPTIONAL(strided_out, kSwitch)};
#undef OPTIONAL

PackedOperand packed_layout(const Fields& s) {
  return {s.n, s.k, terms_for(s.precision), s.swiglu != 0 || s.b_gate != DType::kNone ? 2 : 1};
}

void derive_bytes(const Target& /*target*/, const Signature& signature, Extents& extents) {
  extents.set("bytes", packed_layout(signature.as<Fields>()).end());
}

void check_fields(const Signature& signature) {
  constexpr ErrorCode kInvalid = ErrorCode::kInvalidArgument;
  const auto s = signature.as<Fields>();
  if (s.packed != 0 && s.dtype != DType::kF32)
    fail(ErrorCode::kUnsupported, "packed weights are for an fp32 a; give b itself with {}",
         name_of(s.dtype));
  if (s.swiglu != 0 && s.packed == 0 && s.b_gate == DType::kNone)
    fail(kInvalid, "swiglu is 1, but there is no b_gate");
  if (s.norm == 0 && (s.norm_weight != DType::kNone || s.norm_bias != DType::kNone))
    fail(kInvalid, "norm_weight and norm_bias need the scalar norm to be 1");
}

// Of a matrix whose columns are the depth.
Layout layout_of(const Tensor& t) {
  if (!t) return kDenseDepth;
  if (size_of(t.dtype) == 2 ? !is_operand(t) : !has_aligned_rows(t)) return kStrided;
  return is_transposed(t) ? kDenseRows : kDenseDepth;
}

// The call's matrices with two leading dimensions, and b's with the depth as their columns.
struct Matrices {
  Tensor a, b, residual, out;
};

Matrices as_batch(const Problem& problem) {
  const auto& t = problem.tensors;
  const int leading = t[kOut].rank - 2;
  Dimensions all{};
  for (const int role : {kA, kB, kResidual, kOut}) {
    for (int d = 0; t[role] && d <= leading; ++d) {
      all[d].extent = t[kOut].shape[d];
      all[d].strides[role] = role == kB && d == leading ? 0 : t[role].strides[d];
    }
  }
  // Matrices that share b and lie one below the other are one.
  Dimension rows = all[leading];
  int count = leading;
  for (; count > 0; --count) {
    const Dimension& outer = all[count - 1];
    const auto follows = [&](int role) {
      return outer.strides[role] == rows.strides[role] * rows.extent;
    };
    if (outer.extent == 1) continue;
    if (rows.extent == 1 && outer.strides[kB] == 0) {
      rows = outer;
    } else if (follows(kA) && follows(kB) && follows(kResidual) && follows(kOut)) {
      rows.extent *= outer.extent;
    } else {
      break;
    }
  }
  std::array<Dimension, 2> batch;
  merge_dimensions(std::span(all).first(count), batch, shape_of(t[kOut]), "a, b, residual and out");

  const auto matrices = [&](int role) {
    Tensor tensor = t[role];
    if (!tensor) return tensor;
    const bool is_b = role == kB;
    const int across = leading + (is_b ? 0 : 1);
    tensor.rank = 4;
    tensor.shape = {batch[0].extent, batch[1].extent, is_b ? t[kB].shape[leading + 1] : rows.extent,
                    t[role].shape[across]};
    tensor.strides = {batch[0].strides[role], batch[1].strides[role],
                      is_b ? t[kB].strides[leading + 1] : rows.strides[role],
                      t[role].strides[across]};
    return tensor;
  };
  return {matrices(kA), matrices(kB), matrices(kResidual), matrices(kOut)};
}

Operand weights_of(Planner& planner, const Problem& problem, const Fields& s, const Tensor& b) {
  const auto& t = problem.tensors;
  if (t[kPacked]) return packed_layout(s).in(t[kPacked]);
  const int terms = s.dtype == DType::kF32 ? terms_for(s.precision) : 1;
  if (!t[kBGate]) return planner.take_weights({b}, t[kBias], terms);
  return planner.take_weights({transposed(t[kBGate], 0, 1), b}, t[kBias], terms);
}

void plan_call(const Target& target, const Problem& problem, Plan& plan) {
  const auto& t = problem.tensors;
  if (is_empty(t[kOut])) return;
  const auto [a, b, residual, out] = as_batch(problem);
  auto s = plan.signature.as<Fields>();
  const auto is_dense = [&](int role) { return !t[role] || has_aligned_rows(t[role]); };
  s.a_layout = is_dense(kNormWeight) && is_dense(kNormBias) ? layout_of(a) : kStrided;
  s.b_layout = layout_of(b);
  s.b_gate_layout = layout_of(transposed(t[kBGate], 0, 1));
  s.strided_out = !has_aligned_rows(out) || (residual && !has_aligned_rows(residual));
  plan.signature = Signature::of(*problem.operation, s);

  Planner planner(target, problem, plan);
  const bool is_plain = !t[kBGate] && !t[kBias] && !residual && s.norm == 0 && s.relu == 0;
  if (is_plain && a.dtype == b.dtype && is_operand(a) && is_operand(b)) {
    // Room for copies is taken even so: the workspace's size may depend on no address.
    planner.take(a, 1);
    planner.take(b, 1);
    return planner.multiply({a}, {b}, out, {.may_split = true});
  }

  const Operand weights = weights_of(planner, problem, s, b), rows = planner.take(a, weights.terms);
  planner.prepare(a, {s.norm != 0, problem.scalars[kEps], t[kNormWeight], t[kNormBias]}, rows);
  planner.multiply(rows, weights, out,
                   {.adds_bias = true,
                    .activation = s.relu != 0 ? Epilogue::kRelu : Epilogue::kNone,
                    .residual = residual,
                    .may_split = true});
}

// Lays a matrix out in this way. Its depth is the dimension `depth`.
void arrange(Tensor& matrix, int depth, Layout layout) {
  if (!matrix) return;
  const int dense = layout == kDenseRows ? 1 - depth : depth;
  matrix.strides[dense] = layout == kStrided ? 2 : 1;
  matrix.strides[1 - dense] = matrix.strides[dense] * matrix.shape[dense];
}

void arrange_weights(Problem& example, const Fields& s) {
  arrange(example.tensors[kB], 0, s.b_layout);
  arrange(example.tensors[kBGate], 0, s.b_gate_layout);
}

// Few rows may split the depth, and many do not.
std::vector<Variant> all_variants(const Target& target, const Signature& signature) {
  auto s = signature.as<Fields>();
  if (s.b == DType::kNone) s.b = s.dtype;
  if (s.out == DType::kNone) s.out = s.dtype;
  std::vector<Variant> all;
  for (const int rows : {1 << 16, 8}) {
    const Signature complete = Signature::of(*signature.operation, s);
    Problem example = s.packed != 0 ? example_call(target, complete, {{"m", rows}}, {"packed"})
                                    : example_call(target, complete, {{"m", rows}});
    arrange(example.tensors[kA], 1, s.a_layout);
    arrange_weights(example, s);
    arrange(example.tensors[kOut], 1, s.strided_out != 0 ? kStrided : kDenseDepth);
    example.scalars[kN] = s.n;
    std::ranges::copy(planned_variants(target, signature, example), std::back_inserter(all));
  }
  return with_every_tile(all);
}

// ---- Packing ----

constexpr TensorSpec kPackingTensors[] = {{""},
                                          {"b", "k n"},
                                          {"b_gate", "k n", kOptional},
                                          {"bias", "n", kOptional},
                                          {"packed", "bytes", kOutput | kDense, "uint8"}};

void plan_packing(const Target& target, const Problem& problem, Plan& plan) {
  const auto& t = problem.tensors;
  auto s = plan.signature.as<Fields>();
  s.b_layout = layout_of(transposed(t[kB], 0, 1));
  s.b_gate_layout = layout_of(transposed(t[kBGate], 0, 1));
  plan.signature = Signature::of(*problem.operation, s);
  Planner planner(target, problem, plan);
  const Operand weights = packed_layout(s).in(t[kPacked]);
  if (t[kBGate]) planner.prepare_weights(transposed(t[kBGate], 0, 1), {}, {}, weights);
  planner.prepare_weights(transposed(t[kB], 0, 1), {}, t[kBias], weights, weights.factors - 1);
}

std::vector<Variant> packing_variants(const Target& target, const Signature& signature) {
  auto s = signature.as<Fields>();
  if (s.b == DType::kNone) s.b = DType::kF32;
  Problem example = example_call(target, Signature::of(*signature.operation, s));
  arrange_weights(example, s);
  return planned_variants(target, signature, example);
}

constexpr Operation kPacking = {.name = "pack_gemm",
                                .tensors = kPackingTensors,
                                .fields = std::span(kFields).first(kPackingFieldCount),
                                .plan = plan_packing,
                                .derive = derive_bytes,
                                .variants = packing_variants};

}  // namespace

extern constexpr Operation kOperation = {.name = "gemm",
                                         .tensors = kTensors,
                                         .scalars = kScalars,
                                         .fields = kFields,
                                         .plan = plan_call,
                                         .packing = &kPacking,
                                         .derive = derive_bytes,
                                         .validate = check_fields,
                                         .variants = all_variants};

}  // namespace attnjit::templates::gemm
