#include <fmt/format.h>

#include "templates/diffusion/check/blocks.hpp"

namespace attnjit::templates::diffusion_transformer {
namespace {

using namespace diffusion;

NamedValues reference(const StackSpec& spec, const NamedValues& in) {
  const Fields& s = spec.fields;
  const int64_t n = s.tokens;
  Line x = in.at("x");
  for (int number = 0; number < spec.blocks; ++number) {
    const ReferenceBlock block(spec, in, number);
    const Line y = block.adaln(x, "attention");
    const Projections p = {block.project(y, "q"), block.project(y, "g"), block.project(y, "k"),
                           block.project(y, "v")};
    Line mixed(x.size());
    for (int64_t i = 0; i < n * spec.batch * spec.samples * s.heads; ++i) {
      const int64_t row = i / s.heads, head = i % s.heads, batch = row / n / spec.samples;
      const double* bias = &block.of_block("bias")[((batch * s.heads + head) * n + row % n) * n];
      const double* mask = &in.at("mask")[batch * n];
      attend(
          s, p, row, static_cast<int>(head), s.tokens, [&](int key) { return row / n * n + key; },
          [&](int key) { return bias[key] + mask[key]; }, mixed);
    }
    x = block.finish(x, mixed);
  }
  return {{"out", x}};
}

Case make_case(const StackSpec& spec, bool level_for_each_sample = false) {
  const int n = spec.fields.tokens;
  PlainCase plain = stack_case("diffusion_transformer", spec);
  plain.shapes["bias"] = {spec.blocks, spec.batch, 1, spec.fields.heads, n, n};
  plain.shapes["mask"] = {spec.batch, n};
  if (level_for_each_sample) plain.shapes["conditioning"][1] = spec.samples;
  plain.flops += 4.0 * spec.blocks * spec.batch * spec.samples * n * n * spec.fields.channels;
  plain.adjust = [spec, n](NamedValues& values) {
    adjust_stack(spec, values);
    // Each entry of the batch has its own amount of padding.
    for (int i = 0; double& mask : values["mask"]) {
      mask = i % n < n - n / 5 - i / n ? 0 : -1e9;
      ++i;
    }
  };
  plain.reference = [spec](const Problem&, const NamedValues& in) { return reference(spec, in); };
  Case c = plain.make();
  c.tier = spec.tier;
  if (spec.tier == Tier::kSmall) c.problem.compute_units = 2;
  return c;
}

constexpr Fields kOpenFold3 = {768, 384, 1536, Precision::kTF32, 0, 0, 16};
constexpr Fields kBoltz = {768, 768, 1536, Precision::kFull, 1, 0, 16};

Fields with_tokens(Fields fields, int tokens) {
  fields.tokens = tokens;
  return fields;
}

std::vector<Case> all_cases(ModelCalls /*calls*/) {
  constexpr Fields kSmall = {96, 40, 64, Precision::kTF32, 0, 0, 2, 19};
  constexpr Fields kFull = {96, 40, 64, Precision::kFull, 1, 0, 2, 19};
  constexpr Fields kLowered = {96, 40, 64, Precision::kTF32, 1, 0, 2, 19};
  std::vector<Case> cases = {
      make_case({.name = "tf32/stack", .fields = kSmall, .blocks = 2, .batch = 2}),
      make_case({.name = "tf32/second-up", .fields = kLowered, .samples = 1}),
      make_case({.name = "full/stack", .fields = kFull, .blocks = 2},
                /*level_for_each_sample=*/true)};
  cases[0].problem.spare_bytes = 0;
  cases[2].in_place = kOut;

  for (const auto& [inputs, name] : kHardInputs) {
    const auto add = [&](std::string_view kind, const Fields& fields, Tier tier) {
      cases.push_back(make_case({fmt::format("{}/{}", kind, name), fields, 1, 1, 1, inputs, tier}));
    };
    add("tf32", kSmall, Tier::kSmall);
    add("openfold3", with_tokens(kOpenFold3, 76), Tier::kDefault);
    add("boltz", with_tokens(kBoltz, 76), Tier::kDefault);
  }
  cases.push_back(
      make_case({"openfold3/stack", with_tokens(kOpenFold3, 205), 2, 1, 5, {}, Tier::kDefault}));
  cases.push_back(
      make_case({"boltz/stack", with_tokens(kBoltz, 205), 2, 2, 1, {}, Tier::kDefault}));
  return cases;
}

Case model_case(const ModelCall& call) {
  Case c =
      make_case({call.name, with_tokens(kOpenFold3, call.tokens), 1, 1, 5, {}, Tier::kDefault});
  c.name = call.name;
  return c;
}

}  // namespace

extern const Suite kSuite = {
    .cases = all_cases,
    .of_model = model_case,
    .timed = "channels=768 conditioning_channels=384 hidden=1536 heads=16 precision=tf32"};

}  // namespace attnjit::templates::diffusion_transformer
