#include "templates/ops/atom_transformer/check/modulation.hpp"

namespace attnjit::templates {

using namespace diffusion;

Line atom_transformer::modulation_of(const StackSpec& spec, const NamedValues& in) {
  const Fields& s = spec.fields;
  const size_t width = s.conditioning_channels;
  const Line& conditioning = in.at("conditioning");
  Line all;
  for (int number = 0; number < spec.blocks; ++number) {
    const ReferenceBlock block(spec, in, number);
    const auto gate = [&](const Line& rows, const std::string& name) {
      Line values =
          linear(rows, block.of_block(name + "_weight"), width, block.of_block(name + "_bias"));
      for (double& value : values) value = sigmoid(value);
      return values;
    };
    std::vector<Line> parts(2 * s.adalns() + 2);
    for (int i = 0; i < s.adalns(); ++i) {
      const std::string part = std::array{"attention", "transition", "key"}[i];
      const Line normalised =
          layer_norm(conditioning, width, 1e-5, block.of_block(part + "_norm_weight"));
      parts[i] = gate(normalised, part + "_scale");
      parts[s.adalns() + i] = linear(normalised, block.of_block(part + "_shift_weight"), width);
    }
    parts.end()[-2] = gate(conditioning, "attention_gate");
    parts.end()[-1] = gate(conditioning, "transition_gate");
    for (size_t first = 0; first < parts[0].size(); first += s.channels) {
      for (const Line& part : parts)
        std::ranges::copy(Values(part).subspan(first, s.channels), std::back_inserter(all));
    }
  }
  return all;
}

namespace atom_conditioning {
namespace {

using namespace atom_transformer;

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
          make_case({"openfold3/outlier", openfold3_with(1003), 3, 1, 1, Inputs::kOutlier,
                     Tier::kDefault}),
          make_case({"boltz/large", boltz_with(992), 3, 2, 1, Inputs::kLarge, Tier::kDefault})};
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

}  // namespace atom_conditioning
}  // namespace attnjit::templates
