#include "selftest/catalogue.hpp"

#include <algorithm>

#include "presets/preset.hpp"
#include "templates/operations.hpp"

#define DECLARE(name)                  \
  namespace attnjit::templates::name { \
  extern const harness::Suite kSuite;  \
  }
ATTNJIT_OPERATIONS(DECLARE)

namespace attnjit::selftest {

using harness::Suite;

#define ADDRESS(name) &templates::name::kSuite,
constexpr const Suite* kSuites[] = {ATTNJIT_OPERATIONS(ADDRESS)};

std::vector<ModelCall> model_calls(int tokens) {
  std::vector<ModelCall> calls;
  for (const std::string& name : presets::builtin_names()) {
    for (const presets::Call& call : presets::load(name).calls) {
      const presets::Timed& timed = call.timed;
      if (timed.name.empty()) continue;
      calls.push_back(
          {.name = timed.name,
           .signature = presets::signature_of(call, templates::DType::kBF16, {}, tokens),
           .tokens = tokens,
           .samples = timed.samples.at(tokens),
           .rows = timed.rows.at(tokens),
           .shares_mask = timed.shares_mask});
    }
  }
  for (size_t i = 0; const templates::Operation* operation : templates::operations()) {
    const std::string_view fields = kSuites[i++]->timed;
    if (fields.empty()) continue;
    templates::Signature signature = usual_signature(*operation);
    set_fields(signature, fields);
    for (const templates::Field& field : operation->fields) {
      if (field.kind == templates::Field::kLength && signature[field] == 0)
        signature[field] = tokens;
    }
    calls.push_back({std::string(operation->name), signature, tokens});
  }
  return calls;
}

std::vector<Case> cases(Tier tier) {
  std::vector<Case> all;
  for (const Suite* suite : kSuites) {
    std::ranges::copy_if(suite->cases(model_calls), std::back_inserter(all),
                         [&](const Case& c) { return c.tier <= tier; });
  }
  return all;
}

std::vector<Case> random_cases(uint64_t seed) {
  std::vector<Case> all;
  for (const Suite* suite : kSuites) {
    if (suite->random != nullptr) std::ranges::copy(suite->random(seed), std::back_inserter(all));
  }
  return all;
}

Case case_of(const ModelCall& call) {
  const auto all = templates::operations();
  return kSuites[std::ranges::find(all, call.signature.operation) - all.begin()]->of_model(call);
}

bool matches(const Case& c, const std::vector<std::string>& names) {
  return std::ranges::any_of(names, [&](const std::string& name) {
    return ("/" + c.name + "/").find("/" + name + "/") != std::string::npos;
  });
}

}  // namespace attnjit::selftest
