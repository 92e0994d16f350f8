#include <algorithm>
#include <numeric>
#include <ranges>

#include "templates/diffusion/check/blocks.hpp"

namespace attnjit::templates::diffusion {
namespace {

constexpr double kUsualEps = 1e-5;

// What a tensor's values are multiplied by, beyond the size that keeps a product's result near 1.
double size_of_values(Inputs inputs, std::string_view name) {
  const bool ends_a_branch = name == "o_weight" || name == "down_weight";
  if (inputs == Inputs::kLarge) {
    if (name.ends_with("gate_weight")) return 1e-4;
    return name == "x" || name == "conditioning" || ends_a_branch ? 1e4 : 1;
  }
  const double size = inputs == Inputs::kLargeWeights   ? 1e6
                      : inputs == Inputs::kSmallWeights ? 1e-7
                                                        : 1;
  if (name == "q_weight" || name == "q_bias" || name == "v_weight" || name == "up_weight")
    return size;
  return name == "k_weight" || ends_a_branch ? 1 / size : 1;
}

}  // namespace

PlainCase stack_case(std::string_view operation, const StackSpec& spec) {
  const Fields& s = spec.fields;
  const double rows = 1.0 * spec.batch * spec.samples * s.tokens;
  PlainCase plain{.name = std::string(operation) + "/" + spec.name,
                  .operation = operation,
                  .shapes = {{"x", {spec.batch, spec.samples, s.tokens, s.channels}},
                             {"conditioning", {spec.batch, 1, s.tokens, s.conditioning_channels}}},
                  .scalars = {{"heads", s.heads}, {"second_up", s.second_up}},
                  .precision = s.precision,
                  .bound = s.terms() == 2 ? 2e-6 : 1.5e-3,
                  .flops = 2 * rows * spec.blocks * s.channels *
                           (5.0 * s.channels + (s.factors() + 1.0) * s.hidden)};
  const Extents extents = {{"channels", s.channels},
                           {"conditioning_channels", s.conditioning_channels},
                           {"hidden", s.hidden}};
  for (const TensorSpec& tensor : find_operation(operation).tensors) {
    const std::string name(tensor.name);
    if (tensor.replaced_by != "packed" || (name == "second_up_weight" && s.second_up == 0) ||
        (name.starts_with("key_") && s.key_norm == 0)) {
      continue;
    }
    std::vector<int64_t>& shape = plain.shapes[name] = {spec.blocks};
    for (const auto word : std::views::split(tensor.shape.substr(4), ' '))
      shape.push_back(extents[std::string_view(word.begin(), word.end())]);
  }
  return plain;
}

void adjust_stack(const StackSpec& spec, NamedValues& values) {
  const Fields& s = spec.fields;
  for (auto& [name, line] : values) {
    const bool is_norm = name.ends_with("norm_weight"),
               is_matrix = !is_norm && name.ends_with("weight");
    const bool of_conditioning = name.find("_scale_") != name.npos ||
                                 name.find("_shift_") != name.npos ||
                                 name.find("_gate_") != name.npos;
    const int depth = of_conditioning         ? s.conditioning_channels
                      : name == "down_weight" ? s.hidden
                                              : s.channels;
    const double usual = is_matrix ? 1 / std::sqrt(depth) : is_norm ? 0.3 : name == "x" ? 0.1 : 1;
    for (double& x : line) x = (is_norm ? 1 : 0) + x * usual * size_of_values(spec.inputs, name);
  }
  if (spec.inputs != Inputs::kOutlier) return;
  // The updates are made as large as x, and the gates kept out of saturation.
  const auto multiply = [&](const char* name, size_t first, size_t step, double factor) {
    for (size_t i = first; i < values[name].size(); i += step) values[name][i] *= factor;
  };
  multiply("x", 5, s.channels, 1000);
  multiply("conditioning", 3, s.conditioning_channels, 1000);
  for (const char* name : {"o_weight", "down_weight"}) multiply(name, 0, 1, 30);
  for (const char* name : {"attention_gate_weight", "transition_gate_weight"})
    multiply(name, 3, s.conditioning_channels, 1e-3);
}

ReferenceBlock::ReferenceBlock(const StackSpec& spec, const NamedValues& in, int number)
    : spec_(spec), in_(in), number_(number) {}

Values ReferenceBlock::of_block(const std::string& name) const {
  const size_t size = in_.at(name).size() / spec_.blocks;
  return Values(in_.at(name)).subspan(number_ * size, size);
}

Line ReferenceBlock::for_each_sample(const Line& of_conditioning) const {
  const size_t sample = static_cast<size_t>(spec_.fields.tokens) * spec_.fields.channels;
  const size_t copies = sample * spec_.batch * spec_.samples / of_conditioning.size();
  Line all;
  for (size_t i = 0; i < of_conditioning.size() / sample * copies; ++i)
    std::ranges::copy(Values(of_conditioning).subspan(i / copies * sample, sample),
                      std::back_inserter(all));
  return all;
}

Line ReferenceBlock::adaln(const Line& x, const std::string& part) const {
  const size_t width = spec_.fields.conditioning_channels;
  const Line s =
      layer_norm(in_.at("conditioning"), width, kUsualEps, of_block(part + "_norm_weight"));
  const Line scale =
      linear(s, of_block(part + "_scale_weight"), width, of_block(part + "_scale_bias"));
  const Line scaled =
      combined(layer_norm(x, spec_.fields.channels, kUsualEps), for_each_sample(scale),
               [](double y, double by) { return y * sigmoid(by); });
  return combined(scaled, for_each_sample(linear(s, of_block(part + "_shift_weight"), width)),
                  std::plus());
}

Line ReferenceBlock::project(const Line& y, const std::string& name) const {
  return linear(y, of_block(name + "_weight"), spec_.fields.channels,
                name == "q" ? of_block("q_bias") : Values());
}

Line ReferenceBlock::gated(const Line& update, const std::string& part) const {
  const Line gate = linear(in_.at("conditioning"), of_block(part + "_gate_weight"),
                           spec_.fields.conditioning_channels, of_block(part + "_gate_bias"));
  return combined(update, for_each_sample(gate),
                  [](double y, double by) { return y * sigmoid(by); });
}

Line ReferenceBlock::finish(Line x, const Line& mixed) const {
  x = combined(x, gated(project(mixed, "o"), "attention"), std::plus());
  const Line y = adaln(x, "transition");
  Line hidden = combined(project(y, "up"), project(y, "swish"),
                         [](double up, double gate) { return up * silu(gate); });
  if (spec_.fields.second_up != 0)
    hidden = combined(hidden, project(y, "second_up"), std::multiplies());
  return combined(x,
                  gated(linear(hidden, of_block("down_weight"), spec_.fields.hidden), "transition"),
                  std::plus());
}

void attend(const Fields& s, const Projections& p, int64_t row, int head, int keys,
            const std::function<int64_t(int)>& key_row, const std::function<double(int)>& bias,
            Line& mixed) {
  const int dim = s.channels / s.heads;
  const auto at = [&](int64_t of_row) { return of_row * s.channels + int64_t{head} * dim; };
  const double* q = &p.q[at(row)];
  Line weights(keys);
  for (int key = 0; key < keys; ++key) {
    const int64_t other = key_row(key);
    const double product = other < 0 ? 0 : std::transform_reduce(q, q + dim, &p.k[at(other)], 0.0);
    weights[key] = product / std::sqrt(dim) + bias(key);
  }
  const double top = std::ranges::max(weights);
  for (double& weight : weights) weight = std::exp(weight - top);
  const double total = std::reduce(weights.begin(), weights.end());
  for (int key = 0; key < keys; ++key) {
    const int64_t other = key_row(key);
    for (int d = 0; other >= 0 && d < dim; ++d)
      mixed[at(row) + d] += weights[key] / total * p.v[at(other) + d];
  }
  for (int d = 0; d < dim; ++d) mixed[at(row) + d] *= sigmoid(p.g[at(row) + d]);
}

}  // namespace attnjit::templates::diffusion
