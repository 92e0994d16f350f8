#include "templates/check/plain_case.hpp"

namespace attnjit::templates::channel_affine {
namespace {

using namespace harness;

NamedValues reference(const Problem& problem, const NamedValues& in) {
  const Line &x = in.at("x"), &weight = in.at("weight");
  const Line bias = in.contains("bias") ? in.at("bias") : Line(weight.size());
  Line out(x.size());
  for (size_t i = 0; i < x.size(); ++i)
    out[i] = problem.scalars[0] * (x[i] * weight[i % weight.size()] + bias[i % bias.size()]);
  return {{"out", out}};
}

Case make_case(const std::string& name, int64_t rows, int64_t channels, bool with_bias) {
  PlainCase plain{.name = name,
                  .operation = "channel_affine",
                  .shapes = {{"x", {rows, channels}}, {"weight", {channels}}},
                  .scalars = {{"gain", -0.5}},
                  .reference = reference,
                  .bound = 1e-6};
  if (with_bias) plain.shapes["bias"] = {channels};
  return plain.make();
}

std::vector<Case> all_cases(ModelCalls /*calls*/) {
  return {make_case("channel_affine/bias", 37, 33, true),
          make_case("channel_affine/no-bias", 1, 5, false)};
}

Case model_case(const ModelCall& call) {
  return make_case(call.name, call.tokens, call.signature.values[0], true);
}

}  // namespace

extern const Suite kSuite = {.cases = all_cases, .of_model = model_case, .timed = "channels=128"};

}  // namespace attnjit::templates::channel_affine
