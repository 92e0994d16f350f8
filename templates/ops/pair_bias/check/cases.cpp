#include <fmt/format.h>

#include "templates/ops/pair_bias/pair_bias.hpp"
#include "templates/projection/check/inputs.hpp"

namespace attnjit::templates::pair_bias {
namespace {

using namespace harness;
using projection::Inputs;

struct Spec {
  std::string name;
  int64_t tokens = 13, channels = 64, heads = 16, blocks = 1, batch = 1;
  DType dtype = DType::kF32;
  Inputs inputs = Inputs::kNormal;
  bool has_norm_weights = true;
  bool transposed = false;  // z is a view
  Tier tier = Tier::kSmall;
};

void adjust(const Spec& c, NamedValues& values) {
  projection::shape_activations(c.inputs, values["z"], values["norm_weight"], c.channels);
  projection::shape_weights(c.inputs, values["weight"], c.channels);
}

NamedValues reference(const Spec& c, const NamedValues& in) {
  const size_t pairs = c.tokens * c.tokens, heads = c.heads;
  Line out;
  for (int64_t block = 0; block < c.blocks; ++block) {
    const auto own = [&](const char* name, size_t size) {
      return in.contains(name) ? Values(in.at(name)).subspan(block * size, size) : Values();
    };
    const Line normed = layer_norm(in.at("z"), c.channels, 1e-5, own("norm_weight", c.channels),
                                   own("norm_bias", c.channels));
    const Line bias = linear(normed, own("weight", heads * c.channels), c.channels);
    for (size_t i = 0; i < bias.size(); ++i)
      out.push_back(bias[(i / pairs / heads * pairs + i % pairs) * heads + i / pairs % heads]);
  }
  return {{"out", out}};
}

Case make_case(const Spec& c) {
  PlainCase plain{
      .name = "pair_bias/" + c.name,
      .operation = "pair_bias",
      .shapes = {{"z", {c.batch, c.tokens, c.tokens, c.channels}},
                 {"weight", {c.blocks, c.heads, c.channels}}},
      .dtypes = {{"z", c.dtype}, {"weight", DType::kF32}},
      .adjust = [c](NamedValues& values) { adjust(c, values); },
      .reference = [c](const Problem&, const NamedValues& in) { return reference(c, in); },
      .bound = c.dtype == DType::kF32 ? 4e-7 : 4e-4,
      .flops = 2.0 * static_cast<double>(c.batch * c.tokens * c.tokens * c.channels * c.blocks *
                                         c.heads)};
  if (c.has_norm_weights)
    plain.shapes["norm_weight"] = plain.shapes["norm_bias"] = {c.blocks, c.channels};
  Case made = plain.make();
  if (c.transposed) std::swap(made.tensors[kZ].strides[kHead], made.tensors[kZ].strides[kPosition]);
  made.tier = c.tier;
  return made;
}

std::vector<Case> all_cases(ModelCalls /*calls*/) {
  const Spec specs[] = {
      {.name = "one-block"},
      {.name = "one-token", .tokens = 1, .heads = 1},
      {.name = "blocks", .tokens = 7, .heads = 5, .blocks = 9, .batch = 2},
      {.name = "view", .tokens = 9, .heads = 8, .has_norm_weights = false, .transposed = true},
      {.name = "bf16", .tokens = 9, .dtype = DType::kBF16},
      {.name = "values/large", .tokens = 9, .inputs = Inputs::kLarge},
      {.name = "values/outlier", .tokens = 9, .inputs = Inputs::kOutlier},
      {.name = "model/fp32", .tokens = 301, .channels = 128, .tier = Tier::kDefault},
      {.name = "model/diffusion",
       .tokens = 130,
       .channels = 128,
       .blocks = 24,
       .tier = Tier::kDefault},
      {.name = "model/outlier",
       .tokens = 70,
       .channels = 256,
       .inputs = Inputs::kOutlier,
       .tier = Tier::kDefault},
      {.name = "model/bf16",
       .tokens = 150,
       .channels = 256,
       .dtype = DType::kBF16,
       .tier = Tier::kDefault},
      {.name = "model/fp16",
       .tokens = 70,
       .channels = 128,
       .batch = 3,
       .dtype = DType::kF16,
       .inputs = Inputs::kLarge,
       .tier = Tier::kDefault}};
  std::vector<Case> cases;
  for (const Spec& spec : specs) cases.push_back(make_case(spec));
  return cases;
}

// Single attention's.
Case model_case(const ModelCall& call) {
  const auto s = call.signature.as<Fields>();
  Case c = make_case({.tokens = call.tokens, .channels = s.channels, .dtype = s.dtype});
  c.name = call.name;
  return projection::for_timing(c);
}

}  // namespace

extern const Suite kSuite = {.cases = all_cases, .of_model = model_case, .timed = "channels=128"};

}  // namespace attnjit::templates::pair_bias
