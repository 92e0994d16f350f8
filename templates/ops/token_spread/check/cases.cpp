#include "templates/check/plain_case.hpp"

namespace attnjit::templates::token_spread {
namespace {

using namespace harness;

struct Spec {
  std::string name;
  int64_t batch, samples, tokens, channels;
  bool adds = true;
  Tier tier = Tier::kSmall;

  int64_t atoms() const { return 8 * tokens + 3; }
};

// Some indices are before the first token, and some after the last.
void adjust(const Spec& c, NamedValues& values) {
  Random random(c.tokens);
  for (double& token : values["tokens_of_atoms"])
    token = random.between(-2, static_cast<int>(c.tokens));
}

NamedValues reference(const Spec& c, const NamedValues& in) {
  const int64_t rows = c.batch * c.samples * c.atoms();
  const Line& x = in.at("x");
  Line out = c.adds ? in.at("add") : Line(rows * c.channels);
  for (int64_t row = 0; row < rows; ++row) {
    const int64_t sample = row / c.atoms(),
                  index = sample / c.samples * c.atoms() + row % c.atoms();
    const auto token = static_cast<int64_t>(in.at("tokens_of_atoms")[index]);
    for (int64_t i = 0; token >= 0 && token < c.tokens && i < c.channels; ++i)
      out[row * c.channels + i] += x[(sample * c.tokens + token) * c.channels + i];
  }
  return {{"out", out}};
}

Case make_case(const Spec& c) {
  PlainCase plain{
      .name = c.name,
      .operation = "token_spread",
      .shapes = {{"x", {c.batch, c.samples, c.tokens, c.channels}},
                 {"tokens_of_atoms", {c.batch, c.atoms()}}},
      .adjust = [c](NamedValues& values) { adjust(c, values); },
      .reference = [c](const Problem&, const NamedValues& in) { return reference(c, in); },
      .bound = 6e-8,
      .flops = 1.0 * c.batch * c.samples * c.atoms() * c.channels};
  if (c.adds) plain.shapes["add"] = {c.batch, c.samples, c.atoms(), c.channels};
  Case result = plain.make();
  result.tier = c.tier;
  return result;
}

std::vector<Case> all_cases(ModelCalls /*calls*/) {
  return {make_case({"token_spread/add", 2, 3, 7, 20}),
          make_case({"token_spread/no-add", 1, 1, 1, 4, false}),
          make_case({"token_spread/model", 1, 5, 205, 128, true, Tier::kDefault})};
}

Case model_case(const ModelCall& call) {
  return make_case({call.name, 1, 5, call.tokens, call.signature.values[0], true, Tier::kDefault});
}

}  // namespace

extern const Suite kSuite = {.cases = all_cases, .of_model = model_case, .timed = "channels=128"};

}  // namespace attnjit::templates::token_spread
