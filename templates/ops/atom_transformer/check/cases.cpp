#include <fmt/format.h>

#include <algorithm>
#include <limits>

#include "templates/ops/atom_transformer/check/reference.hpp"
#include "templates/ops/atom_transformer/kernels/args.hpp"

namespace attnjit::templates::atom_transformer {
namespace {

using namespace diffusion;
using kernels::atoms::kKeys;
using kernels::atoms::kQueries;

enum class Windows : uint8_t {
  kCentred,   // with the keys that are no atoms masked
  kShifted,   // inwards, to the atoms that are no padding, of which each batch entry has its own
              // number
  kAnywhere,  // even far outside the atoms, and only some whole queries are masked
};

struct Spec {
  StackSpec stack;
  Windows windows = Windows::kCentred;
  bool wide_scores = false;       // in the hundreds
  bool given_modulation = false;  // in place of the conditioning

  int window_count() const { return kernels::ceil_div(stack.fields.tokens, kQueries); }
};

void set_windows(const Spec& c, NamedValues& values) {
  const int atoms = c.stack.fields.tokens, windows = c.window_count();
  const auto real_atoms = [&](size_t window) {
    return c.windows == Windows::kShifted ? atoms - 3 - static_cast<int>(window) / windows * 5
                                          : atoms;
  };
  Line& first_keys = values["first_keys"];
  for (size_t w = 0; w < first_keys.size(); ++w) {
    const int centred = static_cast<int>(w) % windows * kQueries - (kKeys - kQueries) / 2;
    const double anywhere[] = {-101, 0x1p31 - 128, atoms - 9.0, -0x1p31, 1};
    first_keys[w] = c.windows == Windows::kCentred ? centred
                    : c.windows == Windows::kShifted
                        ? std::max(std::min(centred, real_atoms(w) - kKeys), 0)
                        : anywhere[w % std::size(anywhere)];
  }
  for (size_t i = 0; double& bias : values["bias"]) {
    const size_t query = i / kKeys, w = query / kQueries / c.stack.fields.heads % first_keys.size();
    const double atom = first_keys[w] + static_cast<double>(i++ % kKeys);
    if (c.wide_scores) bias *= 100;
    if (c.windows != Windows::kAnywhere && (atom < 0 || atom >= real_atoms(w))) bias -= 1e9;
    if (c.windows == Windows::kAnywhere && query % 5 == 0)
      bias = -std::numeric_limits<double>::infinity();
  }
}

// A case that is given the modulation makes it from this.
Line hidden_conditioning(const StackSpec& spec) {
  Random random(1);
  Line values(static_cast<size_t>(spec.batch) * spec.fields.tokens *
              spec.fields.conditioning_channels);
  for (double& value : values) value = random.normal();
  return values;
}

void adjust(const Spec& c, NamedValues& values) {
  adjust_stack(c.stack, values);
  set_windows(c, values);
  // Products in the hundreds would leave tf32 two digits, as they do any other way to compute them.
  if (c.wide_scores && c.stack.fields.terms() == 2) {
    for (double& weight : values["q_weight"]) weight *= 100;
  }
  if (!c.given_modulation) return;
  values["conditioning"] = hidden_conditioning(c.stack);
  values["modulation"] = modulation_of(c.stack, values);
}

NamedValues reference(const Spec& c, NamedValues in) {
  if (c.given_modulation) in["conditioning"] = hidden_conditioning(c.stack);
  return {{"out", stack_of(c.stack, in)}};
}

Case make_case(const Spec& c) {
  const StackSpec& spec = c.stack;
  const Fields& s = spec.fields;
  PlainCase plain = stack_case("atom_transformer", spec);
  plain.shapes["bias"] = {spec.blocks, spec.batch, c.window_count(), s.heads, kQueries, kKeys};
  plain.shapes["first_keys"] = {spec.batch, c.window_count()};
  if (c.given_modulation) {
    plain.shapes.erase("conditioning");
    plain.shapes["modulation"] = {spec.blocks, spec.batch, s.tokens, modulation_columns(s)};
  }
  plain.scalars["key_norm"] = s.key_norm;
  // Float32 itself has a score of 256 only to 1.5e-5.
  if (c.wide_scores) plain.bound = std::max(plain.bound, 3e-5);
  plain.flops += 4.0 * spec.blocks * spec.batch * spec.samples * s.tokens * kKeys * s.channels;
  plain.adjust = [c](NamedValues& values) { adjust(c, values); };
  plain.reference = [c](const Problem&, const NamedValues& in) { return reference(c, in); };
  Case result = plain.make();
  result.tier = spec.tier;
  // A block then works on several strips, and on some that are not there.
  if (spec.tier == Tier::kSmall) result.problem.compute_units = 1;
  return result;
}

void add_hard_inputs(std::vector<Case>& cases, std::string_view model, const Fields& fields,
                     Tier tier) {
  const auto spec = [&](std::string_view name, Inputs inputs) {
    return StackSpec{fmt::format("{}/{}", model, name), fields, 1, 1, 1, inputs, tier};
  };
  for (const auto& [inputs, name] : kHardInputs) cases.push_back(make_case({spec(name, inputs)}));
  cases.push_back(make_case({.stack = spec("wide-scores", Inputs::kNormal), .wide_scores = true}));
}

std::vector<Case> all_cases(ModelCalls /*calls*/) {
  std::vector<Case> cases = {
      make_case({{"tf32/shifted", openfold3_with(141), 1, 2, 1}, Windows::kShifted}),
      make_case({.stack = {"tf32/stack", protenix_with(37), 2, 1, 3}, .given_modulation = true}),
      make_case({{"full/anywhere", boltz_with(65), 1, 2, 1}, Windows::kAnywhere})};
  cases[1].in_place = kOut;
  add_hard_inputs(cases, "tf32", openfold3_with(19), Tier::kSmall);
  add_hard_inputs(cases, "full", boltz_with(19), Tier::kSmall);

  constexpr Tier kDefault = Tier::kDefault;
  const Spec larger[] = {
      {{"one-atom", openfold3_with(1), 1, 1, 1, {}, kDefault}},
      {{"narrow/tf32", {64, 40, 64, Precision::kTF32, 1, 0, 8, 70}, 2, 2, 2, {}, kDefault},
       Windows::kAnywhere},
      {{"narrow/full", {64, 40, 512, Precision::kFull, 0, 2, 4, 70}, 2, 2, 2, {}, kDefault},
       Windows::kAnywhere},
      {{"openfold3/stack", openfold3_with(3611), 1, 1, 5, {}, kDefault},
       Windows::kShifted,
       false,
       true},
      {{"protenix/stack", protenix_with(403), 3, 2, 2, {}, kDefault}},
      {{"boltz/stack", boltz_with(800), 3, 1, 2, {}, kDefault}, Windows::kCentred, false, true}};
  for (const Spec& spec : larger) cases.push_back(make_case(spec));
  add_hard_inputs(cases, "protenix", protenix_with(203), kDefault);
  add_hard_inputs(cases, "boltz", boltz_with(224), kDefault);
  return cases;
}

Case model_case(const ModelCall& call) {
  auto fields = call.signature.as<Fields>();
  fields.tokens = call.tokens * kAtomsPerToken;
  Case c = make_case(
      {.stack = {call.name, fields, 1, 1, 5, {}, Tier::kDefault}, .given_modulation = true});
  c.name = call.name;
  return c;
}

}  // namespace

extern const Suite kSuite = {
    .cases = all_cases,
    .of_model = model_case,
    .timed = "channels=128 conditioning_channels=128 hidden=256 key_norm=1 heads=4 precision=tf32"};

}  // namespace attnjit::templates::atom_transformer
