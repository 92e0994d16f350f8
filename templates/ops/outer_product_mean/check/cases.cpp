#include <fmt/format.h>

#include "templates/ops/outer_product_mean/outer_product_mean.hpp"
#include "templates/projection/check/inputs.hpp"

namespace attnjit::templates::outer_product_mean {
namespace {

using namespace harness;
using projection::Inputs;

enum class Masking : uint8_t { kNone, kPadding, kOneRow, kWeights };

struct Spec {
  std::string name;
  int64_t tokens = 5, rows = 11, channels = 64, hidden = 32, out_channels = 32, batch = 1;
  DType dtype = DType::kF32, out = DType::kF32, mask_type = DType::kF32;
  Precision precision = Precision::kTF32;
  Masking mask = Masking::kPadding;
  Inputs inputs = Inputs::kNormal;
  double count_eps = 0;
  bool residual = false;
  int64_t spare_bytes = 0;
  Tier tier = Tier::kSmall;
};

// The last token and the last two rows are padding, and the rest has holes.
void shape_mask(const Spec& c, Line& mask) {
  for (int64_t i = 0; double& x : mask) {
    const int64_t token = i % c.tokens, row = i / c.tokens % c.rows;
    ++i;
    if (c.mask == Masking::kPadding) x = x > -1 && token + 1 < c.tokens && row + 2 < c.rows ? 1 : 0;
    if (c.mask == Masking::kOneRow) x = row == 0 ? 1 : 0;
    if (c.mask == Masking::kWeights) x = std::fabs(x) * 300;
  }
}

void adjust(const Spec& c, NamedValues& values) {
  projection::shape_activations(c.inputs, values["m"], values["norm_weight"], c.channels);
  shape_mask(c, values["mask"]);
  for (double& x : values["norm_bias"]) x *= c.inputs == Inputs::kAtTheirBound ? 0 : 0.3;
  for (double& x : values["out_bias"]) x *= 0.1;
  for (double& x : values["residual"]) x *= 0.1;
  Line &a = values["a_weight"], &out = values["out_weight"];
  projection::shape_weights(c.inputs, a, c.channels);
  projection::shape_weights(c.inputs, values["b_weight"], c.channels);
  projection::shape_weights(Inputs::kNormal, out, c.hidden * c.hidden);
  if (c.inputs != Inputs::kWildWeights) return;
  for (size_t i = 0; i < a.size(); ++i) a[i] *= projection::wild_size(i / c.channels);
  for (size_t i = 0; i < out.size(); ++i) out[i] /= projection::wild_size(i / c.hidden % c.hidden);
}

// From [rows, width] to [width, rows].
Line by_columns(Values x, size_t rows) {
  Line result(x.size());
  const size_t width = x.size() / rows;
  for (size_t i = 0; i < x.size(); ++i) result[i % width * rows + i / width] = x[i];
  return result;
}

Line update_of(const Spec& c, const NamedValues& in, Values m, Values mask) {
  const size_t hidden = c.hidden, tokens = c.tokens;
  const Line normed = layer_norm(m, c.channels, 1e-5, in.at("norm_weight"), in.at("norm_bias"));
  const auto factor = [&](const char* name) {
    Line x = linear(normed, in.at(name), c.channels);
    for (size_t i = 0; i < x.size(); ++i) x[i] *= mask[i / hidden];
    return by_columns(x, c.rows);
  };
  const Line sums = linear(factor("a_weight"), factor("b_weight"), c.rows);
  const Line counts = linear(by_columns(mask, c.rows), by_columns(mask, c.rows), c.rows);
  Line outer(sums.size());
  for (size_t at = 0; at < sums.size(); ++at) {
    const size_t row = at / (tokens * hidden), column = at % (tokens * hidden);
    const size_t pair = row / hidden * tokens + column / hidden;
    outer[(pair * hidden + row % hidden) * hidden + column % hidden] = sums[at];
  }
  Line update = linear(outer, in.at("out_weight"), hidden * hidden);
  for (size_t i = 0; i < update.size(); ++i) {
    const double count = counts[i / c.out_channels], bias = in.at("out_bias")[i % c.out_channels];
    update[i] = c.count_eps != 0 ? (update[i] + bias) / (count + c.count_eps)
                                 : update[i] / std::max(count, 1.0) + bias;
  }
  return update;
}

NamedValues reference(const Spec& c, const NamedValues& in) {
  const size_t cells = c.rows * c.tokens;
  const Line mask = in.contains("mask") ? in.at("mask") : Line(c.batch * cells, 1);
  Line out;
  for (int64_t entry = 0; entry < c.batch; ++entry) {
    const Values m = Values(in.at("m")).subspan(entry * cells * c.channels, cells * c.channels);
    std::ranges::copy(update_of(c, in, m, Values(mask).subspan(entry * cells, cells)),
                      std::back_inserter(out));
  }
  return {{"out", c.residual ? combined(out, in.at("residual"), std::plus()) : out}};
}

// With TF32's rounding of the operands, the model's own layer has an error of about 6e-4.
double bound_of(const Spec& c) {
  if (c.out == DType::kBF16) return 2.5e-3;
  return c.dtype == DType::kF32 && c.precision == Precision::kFull ? 8e-7 : 8e-4;
}

Case make_case(const Spec& c) {
  const int64_t pairs = c.batch * c.tokens * c.tokens, depth = c.hidden * c.hidden;
  PlainCase plain{
      .name = "outer_product_mean/" + c.name,
      .operation = "outer_product_mean",
      .shapes = {{"m", {c.batch, c.rows, c.tokens, c.channels}},
                 {"norm_weight", {c.channels}},
                 {"norm_bias", {c.channels}},
                 {"a_weight", {c.hidden, c.channels}},
                 {"b_weight", {c.hidden, c.channels}},
                 {"out_weight", {c.out_channels, depth}},
                 {"out_bias", {c.out_channels}}},
      .dtypes = {{"m", c.dtype}, {"out", c.out}},
      .scalars = {{"count_eps", c.count_eps}},
      .precision = c.precision,
      .adjust = [c](NamedValues& values) { adjust(c, values); },
      .reference = [c](const Problem&, const NamedValues& in) { return reference(c, in); },
      .bound = bound_of(c),
      .flops = 2.0 * static_cast<double>(pairs * depth * (c.rows + c.out_channels))};
  if (c.mask != Masking::kNone) {
    plain.shapes["mask"] = {c.batch, c.rows, c.tokens};
    plain.dtypes["mask"] = c.mask_type;
  }
  if (c.residual) {
    plain.shapes["residual"] = {c.batch, c.tokens, c.tokens, c.out_channels};
    plain.dtypes["residual"] = c.out;
  }
  Case made = plain.make();
  if (c.spare_bytes != 0) made.problem.spare_bytes = c.spare_bytes;
  made.tier = c.tier;
  return made;
}

std::vector<Case> all_cases(ModelCalls /*calls*/) {
  constexpr Precision kFull = Precision::kFull;
  constexpr DType kBF16 = DType::kBF16;
  std::vector<Spec> specs = {
      {.name = "tf32/padding", .tokens = 13, .residual = true},
      {.name = "tf32/one-cell", .tokens = 1, .rows = 1, .mask = Masking::kNone, .count_eps = 1e-3},
      {.name = "tf32/in-parts",
       .rows = 70,
       .batch = 2,
       .mask_type = DType::kBool,
       .count_eps = 1,
       .spare_bytes = 25000},
      {.name = "tf32/weighted-rows", .tokens = 3, .mask = Masking::kWeights},
      {.name = "tf32/one-real-row",
       .tokens = 2,
       .rows = 300,
       .mask = Masking::kOneRow,
       .inputs = Inputs::kOutlier},
      {.name = "tf32/large", .tokens = 3, .inputs = Inputs::kLarge},
      {.name = "tf32/wild-weights", .tokens = 3, .inputs = Inputs::kWildWeights},
      {.name = "tf32/at-their-bound",
       .tokens = 2,
       .rows = 63,
       .mask = Masking::kNone,
       .inputs = Inputs::kAtTheirBound},
      {.name = "tf32/wide", .tokens = 3, .hidden = 64, .out_channels = 160, .tier = Tier::kDefault},
      {.name = "full/padding", .precision = kFull, .residual = true},
      {.name = "full/outlier",
       .tokens = 3,
       .rows = 70,
       .precision = kFull,
       .mask = Masking::kNone,
       .inputs = Inputs::kOutlier,
       .count_eps = 1e-3}};
  const auto add_model = [&](Spec spec) {
    spec.name.insert(0, "model/");
    spec.tier = Tier::kDefault;
    specs.push_back(spec);
  };
  add_model({.name = "openfold3",
             .tokens = 131,
             .rows = 1024,
             .out_channels = 128,
             .mask = Masking::kNone,
             .count_eps = 1e-3,
             .residual = true,
             .spare_bytes = 20 << 20});
  add_model({.name = "boltz",
             .tokens = 37,
             .rows = 4100,
             .out_channels = 128,
             .inputs = Inputs::kOutlier});
  add_model({.name = "full",
             .tokens = 70,
             .rows = 500,
             .out_channels = 128,
             .precision = kFull,
             .inputs = Inputs::kLarge});
  add_model({.name = "protenix-v2",
             .tokens = 70,
             .rows = 300,
             .channels = 128,
             .out_channels = 256,
             .dtype = kBF16,
             .out = kBF16,
             .mask = Masking::kNone,
             .count_eps = 1e-3,
             .residual = true});
  std::vector<Case> cases;
  std::ranges::transform(specs, std::back_inserter(cases), make_case);
  return cases;
}

// By default on as many rows as OpenFold3 keeps.
Case model_case(const ModelCall& call) {
  const auto s = call.signature.as<Fields>();
  Case c = make_case({.tokens = call.tokens,
                      .rows = call.rows > 1 ? call.rows : 1024,
                      .channels = s.channels,
                      .hidden = s.hidden,
                      .out_channels = s.out_channels,
                      .dtype = s.dtype,
                      .out = s.out != DType::kNone ? s.out : s.dtype,
                      .precision = s.precision,
                      .mask = Masking::kNone,
                      .residual = true});
  c.name = call.name;
  return projection::for_timing(c);
}

}  // namespace

extern const Suite kSuite = {
    .cases = all_cases, .of_model = model_case, .timed = "channels=64 hidden=32 out_channels=128"};

}  // namespace attnjit::templates::outer_product_mean
