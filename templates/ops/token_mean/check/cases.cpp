#include <algorithm>

#include "templates/check/plain_case.hpp"

namespace attnjit::templates::token_mean {
namespace {

using namespace harness;

struct Spec {
  std::string name;
  int64_t batch, samples, tokens, channels;
  int64_t add_samples;  // 0 for no `add`
  double size = 1;      // of x
  Tier tier = Tier::kSmall;

  int64_t atoms() const { return 8 * tokens + 3; }
};

// Tokens have from 0 to 16 atoms. The first begins before the atoms, and the last ends after them.
void adjust(const Spec& c, NamedValues& values) {
  Random random(c.tokens);
  Line& first_atoms = values["first_atoms"];
  for (size_t i = 0; i < first_atoms.size(); ++i) {
    const auto token = static_cast<int64_t>(i) % (c.tokens + 1);
    first_atoms[i] = token == 0          ? -2
                     : token == c.tokens ? 1e9
                                         : first_atoms[i - 1] + random.between(0, 2) * 8;
  }
  for (double& x : values["x"]) x *= c.size;
}

NamedValues reference(const Spec& c, const NamedValues& in) {
  const Line &x = in.at("x"), &first_atoms = in.at("first_atoms"), &weights = in.at("atom_weights");
  Line out(c.batch * c.samples * c.tokens * c.channels);
  for (int64_t row = 0; row < c.batch * c.samples * c.tokens; ++row) {
    const int64_t token = row % c.tokens, sample = row / c.tokens, batch = sample / c.samples;
    const double* range = &first_atoms[batch * (c.tokens + 1) + token];
    double* sums = &out[row * c.channels];
    if (c.add_samples != 0) {
      const int64_t added = (c.add_samples == 1 ? batch : sample) * c.tokens + token;
      std::copy_n(&in.at("add")[added * c.channels], c.channels, sums);
    }
    const int64_t end = std::min(static_cast<int64_t>(range[1]), c.atoms());
    for (int64_t atom = std::max<int64_t>(static_cast<int64_t>(range[0]), 0); atom < end; ++atom) {
      for (int64_t i = 0; i < c.channels; ++i)
        sums[i] +=
            weights[batch * c.atoms() + atom] * x[(sample * c.atoms() + atom) * c.channels + i];
    }
  }
  return {{"out", out}};
}

Case make_case(const Spec& c) {
  PlainCase plain{
      .name = c.name,
      .operation = "token_mean",
      .shapes = {{"x", {c.batch, c.samples, c.atoms(), c.channels}},
                 {"first_atoms", {c.batch, c.tokens + 1}},
                 {"atom_weights", {c.batch, c.atoms()}}},
      .adjust = [c](NamedValues& values) { adjust(c, values); },
      .reference = [c](const Problem&, const NamedValues& in) { return reference(c, in); },
      .bound = 3e-7,
      .flops = 2.0 * c.batch * c.samples * c.atoms() * c.channels};
  if (c.add_samples != 0) plain.shapes["add"] = {c.batch, c.add_samples, c.tokens, c.channels};
  Case result = plain.make();
  result.tier = c.tier;
  return result;
}

std::vector<Case> all_cases(ModelCalls /*calls*/) {
  return {make_case({"token_mean/shared-add", 2, 3, 11, 20, 1}),
          make_case({"token_mean/own-add", 2, 2, 5, 4, 2}),
          make_case({"token_mean/large", 1, 1, 9, 36, 0, 1e4}),
          make_case({"token_mean/model", 1, 2, 205, 768, 1, 1, Tier::kDefault})};
}

Case model_case(const ModelCall& call) {
  return make_case({call.name, 1, 5, call.tokens, call.signature.values[0], 1, 1, Tier::kDefault});
}

}  // namespace

extern const Suite kSuite = {.cases = all_cases, .of_model = model_case, .timed = "channels=768"};

}  // namespace attnjit::templates::token_mean
