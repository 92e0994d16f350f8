#include <fmt/format.h>

#include <algorithm>

#include "templates/check/algebra.hpp"
#include "templates/check/plain_case.hpp"

namespace attnjit::templates::gemm {
namespace {

using namespace harness;

enum class Inputs : uint8_t { kNormal, kLarge, kTiny, kOutlier, kRowsOfAllSizes };

struct Spec {
  std::string name;
  int64_t m = 70, n = 96, k = 80;
  DType dtype = DType::kF32, out = DType::kNone;
  Precision precision = Precision::kTF32;
  std::string_view layouts = "nt";  // of a and b, as in BLAS for row-major matrices
  std::vector<int64_t> a_batch, b_batch;
  bool norm = false, bias = false, relu = false, swiglu = false, residual = false;
  bool strided = false;  // a and out have gaps between their columns
  Inputs inputs = Inputs::kNormal;
  Tier tier = Tier::kSmall;
};

void adjust(const Spec& c, NamedValues& values) {
  for (size_t i = 0; double& x : values["a"]) {
    const size_t row = i / c.k, column = i++ % c.k;
    if (c.inputs == Inputs::kLarge) x *= 1e20;
    if (c.inputs == Inputs::kTiny) x *= 1e-20;
    if (c.inputs == Inputs::kOutlier && column == 5) x *= 1000;
    if (c.inputs == Inputs::kRowsOfAllSizes) x *= row % 7 == 0 ? 0 : std::pow(10, row % 13) * 1e-6;
  }
  for (const char* name : {"b", "b_gate"}) {
    if (!values.contains(name)) continue;
    for (double& x : values[name]) x /= std::sqrt(c.k);
  }
  // The outlier then hides no error in the other channels.
  if (c.inputs == Inputs::kOutlier) std::fill_n(&values["b"][5 * c.n], c.n, 0);
}

// The matrix with this number among those of `out`, from a tensor that may be broadcast.
Values matrix_of(const Line& all, const Tensor& tensor, int64_t number) {
  int64_t offset = 0;
  for (int d = tensor.rank - 3; d >= 0; number /= tensor.shape[d--])
    offset += number % tensor.shape[d] * tensor.strides[d];
  return Values(all).subspan(offset, tensor.shape[tensor.rank - 2] * tensor.shape[tensor.rank - 1]);
}

NamedValues reference(const Spec& c, const Problem& problem, const NamedValues& in) {
  const auto times = [&](Values a, Values b, Values bias) {
    Line weight(b.size());
    for (size_t i = 0; i < b.size(); ++i) weight[i % c.n * c.k + i / c.n] = b[i];
    return linear(a, weight, c.k, bias);
  };
  Line out;
  for (int64_t number = 0; number < problem.extents.batch(); ++number) {
    const Values given = matrix_of(in.at("a"), problem.tensors[0], number);
    const Line a = c.norm ? layer_norm(given, c.k, 1e-5, in.at("norm_weight"), in.at("norm_bias"))
                          : Line(given.begin(), given.end());
    Line y = times(a, matrix_of(in.at("b"), problem.tensors[1], number),
                   c.bias ? in.at("bias") : Values());
    if (c.swiglu)
      y = combined(y, times(a, in.at("b_gate"), {}),
                   [](double x, double gate) { return x * silu(gate); });
    for (double& x : y) x = c.relu ? std::max(x, 0.0) : x;
    std::ranges::copy(c.residual ? combined(y, in.at("residual"), std::plus()) : y,
                      std::back_inserter(out));
  }
  return {{"out", out}};
}

double bound_of(const Spec& c) {
  const DType out = c.out != DType::kNone ? c.out : c.dtype;
  const bool rounds_operands = c.dtype == DType::kF32 ? c.precision != Precision::kFull : c.norm;
  if (out == DType::kBF16) return 2.5e-3;
  if (out == DType::kF16 || rounds_operands) return c.swiglu ? 7e-4 : 5e-4;
  // Matrix cores truncate as they add, which only two terms make up for.
  return c.dtype == DType::kF32 ? 5e-7 : 1e-5;
}

void transpose(Placement& matrix) {
  matrix.strides[kColumn] = matrix.shape[kPosition];
  matrix.strides[kPosition] = 1;
}

void spread(Placement& matrix) {
  for (int64_t& stride : matrix.strides) stride *= 3;
  matrix.extent *= 3;
}

Case make_case(const Spec& c) {
  const auto shape = [](std::vector<int64_t> batch, int64_t rows, int64_t columns) {
    batch.insert(batch.end(), {rows, columns});
    return batch;
  };
  PlainCase plain{
      .name = "gemm/" + c.name,
      .operation = "gemm",
      .shapes = {{"a", shape(c.a_batch, c.m, c.k)}, {"b", shape(c.b_batch, c.k, c.n)}},
      .dtypes = {{"a", c.dtype}},
      .scalars = {{"norm", c.norm}, {"relu", c.relu}},
      .precision = c.precision,
      .adjust = [c](NamedValues& values) { adjust(c, values); },
      .reference = [c](const Problem& p, const NamedValues& in) { return reference(c, p, in); },
      .bound = bound_of(c),
      .flops = 2.0 * static_cast<double>(c.m * c.n * c.k)};
  if (c.out != DType::kNone) plain.dtypes["out"] = c.out;
  if (c.norm) plain.shapes["norm_weight"] = plain.shapes["norm_bias"] = {c.k};
  if (c.bias) plain.shapes["bias"] = {c.n};
  if (c.swiglu) plain.shapes["b_gate"] = {c.k, c.n};
  if (c.residual) plain.shapes["residual"] = {c.m, c.n};

  Case made = plain.make();
  const auto placement = [&](std::string_view name) -> Placement& {
    return made.tensors[find_tensor(*made.problem.operation, name)];
  };
  if (c.layouts[0] == 't') transpose(placement("a"));
  if (c.layouts[1] == 't') transpose(placement("b"));
  if (c.strided) spread(placement("a"));
  if (c.strided) spread(placement("out"));
  made.tier = c.tier;
  // A block on Hopper then takes several tiles.
  if (c.tier == Tier::kSmall) made.problem.compute_units = 2;
  return made;
}

std::vector<Case> all_cases(ModelCalls /*calls*/) {
  constexpr DType kF16 = DType::kF16, kBF16 = DType::kBF16;
  constexpr Precision kFull = Precision::kFull;
  std::vector<Spec> specs = {
      {.name = "plain/nt", .m = 270, .n = 264, .k = 72, .dtype = kBF16},
      {.name = "plain/nn", .n = 72, .k = 136, .dtype = kF16, .layouts = "nn"},
      {.name = "plain/tn",
       .m = 72,
       .n = 40,
       .k = 67,
       .dtype = kF16,
       .out = DType::kF32,
       .layouts = "tn"},
      {.name = "plain/one-row", .m = 1, .n = 8, .k = 8, .dtype = kBF16},
      {.name = "plain/batch",
       .m = 9,
       .n = 16,
       .k = 24,
       .dtype = kBF16,
       .a_batch = {2, 1},
       .b_batch = {3}},
      {.name = "split/plain", .m = 9, .n = 40, .k = 2120, .dtype = kBF16},
      {.name = "split/full",
       .m = 5,
       .n = 32,
       .k = 1100,
       .precision = kFull,
       .bias = true,
       .residual = true},
      {.name = "tf32/linear", .a_batch = {2}, .bias = true},
      {.name = "tf32/transition", .m = 20, .n = 64, .k = 128, .norm = true, .swiglu = true},
      {.name = "tf32/batch", .m = 9, .n = 32, .a_batch = {2, 1}, .b_batch = {3}, .residual = true},
      {.name = "tf32/large", .m = 20, .inputs = Inputs::kLarge},
      {.name = "tf32/outlier", .m = 20, .inputs = Inputs::kOutlier},
      {.name = "full/linear", .m = 140, .precision = kFull, .bias = true},
      {.name = "full/tiny", .m = 20, .precision = kFull, .inputs = Inputs::kTiny},
      {.name = "full/outlier", .m = 20, .precision = kFull, .inputs = Inputs::kOutlier},
      {.name = "full/rows-of-all-sizes",
       .m = 30,
       .precision = kFull,
       .inputs = Inputs::kRowsOfAllSizes},
      {.name = "odd/strided",
       .m = 7,
       .n = 3,
       .k = 5,
       .precision = kFull,
       .norm = true,
       .relu = true,
       .residual = true,
       .strided = true},
      {.name = "odd/swiglu",
       .m = 7,
       .n = 35,
       .k = 19,
       .dtype = kBF16,
       .bias = true,
       .swiglu = true}};
  for (const int64_t m : {384, 1925, 3000}) {
    const auto add = [&](std::string_view name, Spec spec) {
      spec.name = fmt::format("{}/m{}", name, m);
      spec.m = m;
      spec.tier = Tier::kDefault;
      specs.push_back(spec);
    };
    for (const std::string_view layouts : {"nt", "nn", "tn", "tt"})
      add(layouts, {.n = 768, .k = 256, .dtype = kBF16, .layouts = layouts});
    add("full", {.n = 768, .k = 768, .precision = kFull, .residual = true});
    add("tf32", {.n = 768, .k = 384, .norm = true, .swiglu = true});
  }
  std::vector<Case> cases;
  std::ranges::transform(specs, std::back_inserter(cases), make_case);
  return cases;
}

std::vector<Case> random_case(uint64_t seed) {
  Random random(seed);
  const int unit = random.one_of({1, 8, 32});
  const auto size = [&](int most) { return int64_t{unit} * random.between(1, most / unit); };
  const bool plain = random.chance(50);
  const auto sometimes = [&] { return !plain && random.chance(40); };
  return {make_case({.name = fmt::format("random/{}", seed),
                     .m = size(150),
                     .n = std::max<int64_t>(size(150), 16),
                     .k = std::max<int64_t>(size(200), 16),
                     .dtype = random.one_of({DType::kBF16, DType::kF16, DType::kF32}),
                     .precision = random.one_of({Precision::kFull, Precision::kTF32}),
                     .layouts = random.one_of({"nt", "nn", "tn", "tt"}),
                     .norm = sometimes(),
                     .bias = sometimes(),
                     .relu = sometimes(),
                     .swiglu = sometimes(),
                     .residual = sometimes()})};
}

// A projection of five samples' tokens.
Case model_case(const ModelCall& call) {
  Case c = make_case({.m = int64_t{5} * call.tokens,
                      .n = 768,
                      .k = 768,
                      .dtype = DType::kBF16,
                      .tier = Tier::kDefault});
  c.name = call.name;
  return c;
}

}  // namespace

extern const Suite kSuite = {all_cases, random_case, model_case, "k=768 n=768"};

}  // namespace attnjit::templates::gemm
