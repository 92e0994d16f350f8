#include "templates/ops/atom_transformer/check/reference.hpp"

#include <algorithm>

#include "templates/ops/atom_transformer/kernels/args.hpp"

namespace attnjit::templates::atom_transformer {

using namespace diffusion;
using kernels::atoms::kKeys;
using kernels::atoms::kQueries;

Line modulation_of(const StackSpec& spec, const NamedValues& in) {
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

Line stack_of(const StackSpec& spec, const NamedValues& in) {
  const Fields& s = spec.fields;
  const int64_t n = s.tokens, windows = kernels::ceil_div(s.tokens, kQueries);
  const Line& first_keys = in.at("first_keys");
  Line x = in.at("x");
  for (int number = 0; number < spec.blocks; ++number) {
    const ReferenceBlock block(spec, in, number);
    const Line y = block.adaln(x, "attention");
    const Line keys = s.key_norm == 0 ? y : block.adaln(s.key_norm == 1 ? x : y, "key");
    const Projections p = {block.project(y, "q"), block.project(y, "g"), block.project(keys, "k"),
                           block.project(keys, "v")};
    const Values biases = block.of_block("bias");
    Line mixed(x.size());
    for (int64_t i = 0; i < n * spec.batch * spec.samples * s.heads; ++i) {
      const int64_t row = i / s.heads, head = i % s.heads, atom = row % n;
      const int64_t window = row / n / spec.samples * windows + atom / kQueries;
      const auto first = static_cast<int64_t>(first_keys[window]);
      const double* bias =
          &biases[((window * s.heads + head) * kQueries + atom % kQueries) * kKeys];
      attend(
          s, p, row, static_cast<int>(head), kKeys,
          [&](int key) {
            return first + key >= 0 && first + key < n ? row - atom + first + key : -1;
          },
          [&](int key) { return std::max(bias[key], kMaskedScore); }, mixed);
    }
    x = block.finish(x, mixed);
  }
  return x;
}

}  // namespace attnjit::templates::atom_transformer
