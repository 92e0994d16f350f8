#include <algorithm>
#include <numeric>

#include "templates/ops/single_block/single_block.hpp"
#include "templates/projection/check/inputs.hpp"

namespace attnjit::templates::single_block {
namespace {

using namespace harness;
using projection::Inputs;

struct Spec {
  std::string name;
  int64_t tokens = 11, channels = 96, heads = 4, hidden = 64, z_channels = 64, batch = 1;
  DType z = DType::kF32, mask = DType::kF32;
  Precision precision = Precision::kTF32;
  Inputs inputs = Inputs::kNormal;
  bool masks_transition = false, in_place = false;
  Tier tier = Tier::kSmall;
};

constexpr const char* kSquareWeights[] = {"q_weight", "k_weight", "v_weight", "gate_weight",
                                          "o_weight"};

// The updates are as large as s, so that it hides no error.
void adjust(const Spec& c, NamedValues& values) {
  projection::shape_activations(c.inputs, values["s"], values["attention_norm_weight"], c.channels);
  projection::shape_activations(c.inputs, values["z"], values["z_norm_weight"], c.z_channels);
  for (const char* name : kSquareWeights)
    projection::shape_weights(c.inputs, values[name], c.channels);
  for (const char* name : {"a_weight", "b_weight"})
    projection::shape_weights(c.inputs, values[name], c.channels);
  projection::shape_weights(c.inputs, values["z_weight"], c.z_channels);
  projection::shape_weights(c.inputs, values["down_weight"], c.hidden);
  for (const char* name : {"attention_norm_bias", "transition_norm_bias", "q_bias"}) {
    for (double& x : values[name]) x *= 0.3;
  }
  const double size = c.inputs == Inputs::kLarge ? 1e4 : c.inputs == Inputs::kOutlier ? 100 : 1;
  for (double& x : values["o_weight"]) x *= 4 * size;
  for (double& x : values["down_weight"]) x *= size;
  for (int64_t i = 0; double& x : values["mask"]) {
    x = x > -1 && i % c.tokens + 2 < c.tokens ? 1 : 0;
    ++i;
  }
}

Line attended(const Spec& c, const NamedValues& in) {
  const size_t tokens = c.tokens, width = c.channels, heads = c.heads, dim = width / heads;
  const Line y = layer_norm(in.at("s"), width, 1e-5, in.at("attention_norm_weight"),
                            in.at("attention_norm_bias"));
  const Line q = linear(y, in.at("q_weight"), width, in.at("q_bias")),
             k = linear(y, in.at("k_weight"), width);
  const Line v = linear(y, in.at("v_weight"), width), gate = linear(y, in.at("gate_weight"), width);
  const Line bias = linear(
      layer_norm(in.at("z"), c.z_channels, 1e-5, in.at("z_norm_weight"), in.at("z_norm_bias")),
      in.at("z_weight"), c.z_channels);
  Line mixed(q.size()), weights(tokens);
  for (size_t at = 0; at < q.size(); at += dim) {
    const size_t query = at / width, first = query / tokens * tokens, column = at % width;
    for (size_t j = 0; j < tokens; ++j) {
      const double score =
          std::inner_product(&q[at], &q[at] + dim, &k[(first + j) * width + column], 0.0);
      const double kept = in.contains("mask") ? in.at("mask")[first + j] : 1;
      weights[j] = kept * std::exp(score / std::sqrt(dim) +
                                   bias[(query * tokens + j) * heads + column / dim]);
    }
    const double sum = std::reduce(weights.begin(), weights.end());
    for (size_t i = 0; i < tokens * dim; ++i)
      mixed[at + i % dim] +=
          weights[i / dim] / sum * v[(first + i / dim) * width + column + i % dim];
  }
  mixed = combined(mixed, gate, [](double x, double g) { return x * sigmoid(g); });
  return combined(linear(mixed, in.at("o_weight"), width), in.at("s"), std::plus());
}

NamedValues reference(const Spec& c, const NamedValues& in) {
  const Line s = attended(c, in);
  const Line y = layer_norm(s, c.channels, 1e-5, in.at("transition_norm_weight"),
                            in.at("transition_norm_bias"));
  const Line hidden =
      combined(linear(y, in.at("a_weight"), c.channels), linear(y, in.at("b_weight"), c.channels),
               [](double a, double b) { return silu(a) * b; });
  Line update = linear(hidden, in.at("down_weight"), c.hidden);
  for (size_t i = 0; c.masks_transition && i < update.size(); ++i)
    update[i] *= in.at("mask")[i / c.channels];
  return {{"out", combined(update, s, std::plus())}};
}

Case make_case(const Spec& c) {
  PlainCase plain{
      .name = "single_block/" + c.name,
      .operation = "single_block",
      .shapes = {{"s", {c.batch, c.tokens, c.channels}},
                 {"z", {c.batch, c.tokens, c.tokens, c.z_channels}},
                 {"z_norm_weight", {c.z_channels}},
                 {"z_norm_bias", {c.z_channels}},
                 {"z_weight", {c.heads, c.z_channels}},
                 {"a_weight", {c.hidden, c.channels}},
                 {"b_weight", {c.hidden, c.channels}},
                 {"down_weight", {c.channels, c.hidden}}},
      .dtypes = {{"z", c.z}},
      .scalars = {{"masks_transition", c.masks_transition}},
      .precision = c.precision,
      .adjust = [c](NamedValues& values) { adjust(c, values); },
      .reference = [c](const Problem&, const NamedValues& in) { return reference(c, in); },
      .bound = c.precision == Precision::kFull ? 1.2e-6 : 1.2e-3,
      .flops = 2.0 * static_cast<double>(c.batch * c.tokens * c.channels *
                                         (5 * c.channels + 3 * c.hidden + 2 * c.tokens))};
  for (const char* name : kSquareWeights) plain.shapes[name] = {c.channels, c.channels};
  for (const char* name : {"attention_norm_weight", "attention_norm_bias", "transition_norm_weight",
                           "transition_norm_bias", "q_bias"})
    plain.shapes[name] = {c.channels};
  if (c.mask != DType::kNone) {
    plain.shapes["mask"] = {c.batch, c.tokens};
    plain.dtypes["mask"] = c.mask;
  }
  Case made = plain.make();
  if (c.in_place) made.in_place = find_tensor(*made.problem.operation, "out");
  made.tier = c.tier;
  return made;
}

std::vector<Case> all_cases(ModelCalls /*calls*/) {
  std::vector<Spec> specs = {
      {.name = "tf32/padding", .batch = 2, .masks_transition = true, .in_place = true},
      {.name = "tf32/large", .mask = DType::kBool, .inputs = Inputs::kLarge},
      {.name = "tf32/outlier", .mask = DType::kNone, .inputs = Inputs::kOutlier}};
  const auto add_model = [&](Spec spec) {
    spec.name.insert(0, "model/");
    spec.channels = 384;
    spec.heads = 16;
    spec.hidden = 1536;
    spec.z_channels = 128;
    spec.tier = Tier::kDefault;
    specs.push_back(spec);
  };
  add_model({.name = "openfold3", .tokens = 150, .masks_transition = true});
  add_model({.name = "boltz",
             .tokens = 70,
             .batch = 2,
             .precision = Precision::kFull,
             .inputs = Inputs::kOutlier});
  add_model({.name = "protenix", .tokens = 70, .z = DType::kBF16, .mask = DType::kNone});
  std::vector<Case> cases;
  std::ranges::transform(specs, std::back_inserter(cases), make_case);
  return cases;
}

Case model_case(const ModelCall& call) {
  const auto s = call.signature.as<Fields>();
  Case c = make_case({.tokens = call.tokens,
                      .channels = s.channels,
                      .heads = s.heads,
                      .hidden = s.hidden,
                      .z_channels = s.z_channels,
                      .mask = DType::kNone,
                      .precision = s.precision});
  c.name = call.name;
  return projection::for_timing(c);
}

}  // namespace

extern const Suite kSuite = {.cases = all_cases,
                             .of_model = model_case,
                             .timed = "channels=384 heads=16 hidden=1536 z_channels=128"};

}  // namespace attnjit::templates::single_block
