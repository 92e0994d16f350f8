#include <algorithm>
#include <numeric>

#include "templates/ops/pair_weighted_average/pair_weighted_average.hpp"
#include "templates/projection/check/inputs.hpp"

namespace attnjit::templates::pair_weighted_average {
namespace {

using namespace harness;
using projection::Inputs;

struct Spec {
  std::string name;
  int64_t tokens = 9, rows = 3, channels = 64, heads = 4, head_dim = 8, z_channels = 64, batch = 1;
  DType dtype = DType::kF32, mask = DType::kF32;
  Precision precision = Precision::kTF32;
  Inputs inputs = Inputs::kNormal;
  double score_size = 1;
  bool residual = false, in_place = false;
  int64_t spare_bytes = 0;
  Tier tier = Tier::kSmall;

  int64_t width() const { return heads * head_dim; }
};

void adjust(const Spec& c, NamedValues& values) {
  projection::shape_activations(c.inputs, values["m"], values["norm_weight"], c.channels);
  projection::shape_activations(c.inputs, values["z"], values["z_norm_weight"], c.z_channels);
  // The last two tokens are padding, and the rest has holes.
  for (int64_t i = 0; double& x : values["mask"]) {
    x = x > -1 && std::max(i % c.tokens, i / c.tokens % c.tokens) + 2 < c.tokens ? 1 : 0;
    ++i;
  }
  for (double& x : values["norm_bias"]) x *= c.inputs == Inputs::kAtTheirBound ? 0 : 0.3;
  for (double& x : values["z_weight"]) x *= c.score_size / std::sqrt(c.z_channels);
  Line &v = values["v_weight"], &out = values["out_weight"];
  projection::shape_weights(c.inputs, v, c.channels);
  projection::shape_weights(c.inputs, values["gate_weight"], c.channels);
  projection::shape_weights(Inputs::kNormal, out, c.width());
  if (c.inputs != Inputs::kWildWeights) return;
  for (size_t i = 0; i < v.size(); ++i) v[i] *= projection::wild_size(i / c.channels);
  for (size_t i = 0; i < out.size(); ++i) out[i] /= projection::wild_size(i % c.width());
}

// [batch, tokens, heads, tokens]. As in float32, the mask absorbs a score.
Line weights_of(const Spec& c, const NamedValues& in) {
  const size_t heads = c.heads, tokens = c.tokens;
  const Line scores = linear(
      layer_norm(in.at("z"), c.z_channels, 1e-5, in.at("z_norm_weight"), in.at("z_norm_bias")),
      in.at("z_weight"), c.z_channels);
  Line weights(scores.size());
  for (size_t line = 0; line < weights.size() / tokens; ++line) {
    const std::span own(&weights[line * tokens], tokens);
    for (size_t j = 0; j < tokens; ++j) {
      const size_t pair = line / heads * tokens + j;
      own[j] = in.contains("mask") && in.at("mask")[pair] == 0
                   ? -1e9
                   : scores[pair * heads + line % heads];
    }
    const double top = std::ranges::max(own);
    for (double& x : own) x = std::exp(x - top);
    const double sum = std::reduce(own.begin(), own.end());
    for (double& x : own) x /= sum;
  }
  return weights;
}

NamedValues reference(const Spec& c, const NamedValues& in) {
  const size_t tokens = c.tokens, width = c.width();
  const Line normed =
      layer_norm(in.at("m"), c.channels, 1e-5, in.at("norm_weight"), in.at("norm_bias"));
  const Line weights = weights_of(c, in), values = linear(normed, in.at("v_weight"), c.channels);
  Line gated = linear(normed, in.at("gate_weight"), c.channels);
  for (size_t i = 0; i < gated.size(); ++i) {
    const size_t channel = i % width, token = i / width % tokens, row = i / width / tokens;
    const double* weight =
        &weights[((row / c.rows * tokens + token) * c.heads + channel / c.head_dim) * tokens];
    const double* value = &values[row * tokens * width + channel];
    double average = 0;
    for (size_t j = 0; j < tokens; ++j) average += weight[j] * value[j * width];
    gated[i] = average * sigmoid(gated[i]);
  }
  const Line update = linear(gated, in.at("out_weight"), width);
  return {{"out", c.residual ? combined(update, in.at("m"), std::plus()) : update}};
}

// With TF32's rounding of the operands, the model's own layer has an error of about 6e-4.
double bound_of(const Spec& c) {
  if (c.dtype == DType::kBF16) return 2.5e-3;
  return c.dtype == DType::kF32 && c.precision == Precision::kFull ? 8e-7 : 8e-4;
}

Case make_case(const Spec& c) {
  const int64_t cells = c.batch * c.rows * c.tokens;
  PlainCase plain{
      .name = "pair_weighted_average/" + c.name,
      .operation = "pair_weighted_average",
      .shapes = {{"m", {c.batch, c.rows, c.tokens, c.channels}},
                 {"z", {c.batch, c.tokens, c.tokens, c.z_channels}},
                 {"norm_weight", {c.channels}},
                 {"norm_bias", {c.channels}},
                 {"z_norm_weight", {c.z_channels}},
                 {"z_norm_bias", {c.z_channels}},
                 {"z_weight", {c.heads, c.z_channels}},
                 {"v_weight", {c.width(), c.channels}},
                 {"gate_weight", {c.width(), c.channels}},
                 {"out_weight", {c.channels, c.width()}}},
      .dtypes = {{"m", c.dtype}},
      .scalars = {{"residual", c.residual}},
      .precision = c.precision,
      .adjust = [c](NamedValues& values) { adjust(c, values); },
      .reference = [c](const Problem&, const NamedValues& in) { return reference(c, in); },
      .bound = bound_of(c),
      .flops = 2.0 * static_cast<double>(cells * c.width() * (c.tokens + 3 * c.channels))};
  if (c.mask != DType::kNone) {
    plain.shapes["mask"] = {c.batch, c.tokens, c.tokens};
    plain.dtypes["mask"] = c.mask;
  }
  Case made = plain.make();
  if (c.spare_bytes != 0) made.problem.spare_bytes = c.spare_bytes;
  if (c.in_place) made.in_place = kOut;
  made.tier = c.tier;
  return made;
}

std::vector<Case> all_cases(ModelCalls /*calls*/) {
  constexpr Precision kFull = Precision::kFull;
  constexpr DType kNoMask = DType::kNone;
  std::vector<Spec> specs = {{.name = "tf32/padding", .tokens = 7, .rows = 35},
                             {.name = "tf32/long", .tokens = 67, .rows = 1, .mask = DType::kBool},
                             {.name = "tf32/one-cell", .tokens = 1, .rows = 1, .mask = kNoMask},
                             {.name = "tf32/in-parts",
                              .tokens = 5,
                              .rows = 5,
                              .heads = 4,
                              .head_dim = 24,
                              .batch = 2,
                              .residual = true,
                              .in_place = true,
                              .spare_bytes = 50000},
                             {.name = "tf32/large", .inputs = Inputs::kLarge},
                             {.name = "tf32/outlier", .inputs = Inputs::kOutlier},
                             {.name = "tf32/sharp", .mask = kNoMask, .score_size = 100},
                             {.name = "tf32/wild-weights", .inputs = Inputs::kWildWeights},
                             {.name = "tf32/at-their-bound", .inputs = Inputs::kAtTheirBound},
                             {.name = "full/padding", .tokens = 19, .rows = 2, .precision = kFull},
                             {.name = "full/outlier",
                              .heads = 2,
                              .head_dim = 32,
                              .precision = kFull,
                              .inputs = Inputs::kOutlier}};
  const auto add_model = [&](Spec spec) {
    spec.name.insert(0, "model/");
    spec.heads = 8;
    spec.tier = Tier::kDefault;
    specs.push_back(spec);
  };
  add_model(
      {.name = "openfold3", .tokens = 301, .rows = 130, .z_channels = 128, .spare_bytes = 6 << 20});
  add_model({.name = "boltz",
             .tokens = 150,
             .rows = 70,
             .head_dim = 32,
             .z_channels = 128,
             .inputs = Inputs::kOutlier});
  add_model({.name = "full",
             .tokens = 150,
             .rows = 70,
             .head_dim = 32,
             .z_channels = 128,
             .precision = kFull,
             .inputs = Inputs::kLarge});
  add_model({.name = "protenix-v2",
             .tokens = 150,
             .rows = 70,
             .channels = 128,
             .z_channels = 256,
             .dtype = DType::kBF16,
             .mask = kNoMask});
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
                      .heads = s.heads,
                      .head_dim = s.head_dim,
                      .z_channels = s.z_channels,
                      .dtype = s.dtype,
                      .mask = DType::kNone,
                      .precision = s.precision,
                      .residual = true});
  c.name = call.name;
  return projection::for_timing(c);
}

}  // namespace

extern const Suite kSuite = {.cases = all_cases,
                             .of_model = model_case,
                             .timed = "channels=64 heads=8 head_dim=8 z_channels=128"};

}  // namespace attnjit::templates::pair_weighted_average
