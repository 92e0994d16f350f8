#include "templates/ops/atom_transformer/check/reference.hpp"

namespace attnjit::templates::atom_conditioning {
namespace {

using namespace atom_transformer;
using namespace diffusion;

Case make_case(const StackSpec& spec) {
  const Fields& s = spec.fields;
  PlainCase plain = stack_case("atom_conditioning", spec);
  plain.shapes.erase("x");
  plain.scalars["key_norm"] = s.key_norm;
  plain.flops =
      2.0 * spec.blocks * spec.batch * s.tokens * s.conditioning_channels * modulation_columns(s);
  plain.adjust = [spec](NamedValues& values) { adjust_stack(spec, values); };
  plain.reference = [spec](const Problem&, const NamedValues& in) {
    return NamedValues{{"out", modulation_of(spec, in)}};
  };
  Case c = plain.make();
  c.tier = spec.tier;
  return c;
}

std::vector<Case> all_cases(ModelCalls /*calls*/) {
  return {make_case({"tf32", {64, 40, 64, Precision::kTF32, 0, 1, 2, 19}, 2, 2}),
          make_case({"openfold3/outlier", openfold3_with(403), 3, 1, 1, Inputs::kOutlier,
                     Tier::kDefault}),
          make_case({"boltz/large", boltz_with(224), 3, 2, 1, Inputs::kLarge, Tier::kDefault})};
}

Case model_case(const ModelCall& call) {
  Case c = make_case(
      {call.name, openfold3_with(call.tokens * kAtomsPerToken), 1, 1, 1, {}, Tier::kDefault});
  c.name = call.name;
  return c;
}

}  // namespace

extern const Suite kSuite = {
    .cases = all_cases,
    .of_model = model_case,
    .timed = "channels=128 conditioning_channels=128 hidden=256 key_norm=1 precision=tf32"};

}  // namespace attnjit::templates::atom_conditioning
