// From a spec to a case: its tensors, their values, and what to expect.
#include "templates/pair/check/spec.hpp"

#include <fmt/format.h>

#include <cmath>

namespace attnjit::templates::pair {
namespace {

Placement place_weight(const Spec& c, std::array<int, 2> shape) {
  if (shape[0] == 0) return {};
  Placement p = dense(c.weight_dtype, {1, 1, 1, 1, shape[0], shape[1]});
  if (c.strided) {
    p.strides[kPosition] = 1;
    p.strides[kColumn] = shape[0] + 1;
    p.extent += shape[1];
  }
  p.axes = shape[0] == 1 ? 0b100000 : 0b110000;
  p.whole = true;
  return p;
}

std::vector<Placement> place(const Checks& layer, const Spec& c) {
  const int n = c.fields.tokens, channels = c.fields.channels;
  const auto pairs = [&](int pitch) {
    Placement p = dense(c.fields.dtype, {c.batch, c.samples, n, 1, n, pitch});
    p.shape[kColumn] = channels;
    p.axes = 0b110111;
    return p;
  };
  Placement x = pairs(c.strided ? channels + 8 : channels), out = pairs(channels);
  if (c.strided) std::swap(x.strides[kRow], x.strides[kPosition]);
  out.written_in = 0;
  // The samples share a mask.
  Placement mask = dense(c.mask_dtype, {c.batch, 1, n, 1, 1, n});
  mask.axes = 0b100111;
  mask.whole = true;
  std::vector<Placement> all = {x,
                                c.mask == Masking::kNone ? Placement{} : mask,
                                out,
                                Placement{},
                                place_weight(c, {1, channels}),
                                place_weight(c, {1, channels})};
  for (const auto shape : layer.shapes(c.fields)) all.push_back(place_weight(c, shape));
  return all;
}

void fill_x(const Spec& c, Tensors& tensors, Random& random) {
  if (c.sampled) tensors[kX].fill_with_noise(c.seed, 1);
  std::vector<float> line(c.fields.channels);
  for (const Index& index : tensors.lines(kX)) {
    const bool zero = c.values == Values::kZeroRows && (index[kRow] % 3 == 0 || random.chance(20));
    const float size = zero ? 0 : c.values == Values::kLarge ? 1e4F : 1;
    for (float& value : line) value = size * (random.normal() + 0.5F);
    if (c.values == Values::kOutlier) line[5] *= 1000;
    tensors[kX].write_line(index, line);
  }
}

void fill_mask(const Spec& c, Tensors& tensors, Random& random) {
  const int n = c.fields.tokens, real = n - std::min(n / 4, 20);
  std::vector<float> line(n);
  for (const Index& index : tensors.lines(kMask)) {
    for (int j = 0; j < n; ++j) {
      line[j] = c.mask == Masking::kRandom ? random.chance(80) : j < real && index[kRow] < real;
    }
    tensors[kMask].write_line(index, line);
  }
}

// The size of these two passes on in proportion, and not through a sigmoid or a softmax.
float size_of_matrix(const Spec& c, std::string_view name) {
  const float size = c.values == Values::kLargeWeights   ? 1e5F
                     : c.values == Values::kSmallWeights ? 1e-7F
                                                         : 1;
  return name == "b_weight" || name == "v_weight" ? size : 1;
}

void fill_tensors(const Spec& c, Tensors& tensors) {
  Random random(c.seed);
  fill_x(c, tensors, random);
  if (tensors.has(kMask)) fill_mask(c, tensors, random);
  for (int role = kNormWeight; role < std::ssize(tensors.test_case().tensors); ++role) {
    if (!tensors.has(role)) continue;
    const std::string_view name = tensors.test_case().name_of(role);
    std::vector<float> line(tensors[role].placement().shape[kColumn]);
    const bool is_norm = name.find("norm") != name.npos;
    const float size = is_norm || name.ends_with("offset")
                           ? 0.3F
                           : size_of_matrix(c, name) / std::sqrt(static_cast<float>(line.size()));
    const float mean = is_norm && name.ends_with("weight") ? 1 : 0;
    for (const Index& index : tensors.lines(role)) {
      for (float& value : line) value = mean + size * random.normal();
      tensors[role].write_line(index, line);
    }
  }
}

Reference expect(const Checks& layer, const Spec& c, const Tensors& tensors) {
  const Inputs inputs(tensors, c.fields.rms != 0);
  const Checks::Update update = layer.reference(c, inputs);
  Reference reference(tensors.test_case().tensors.size());
  Expected& out = reference[kOut];
  out.bound = c.full ? 2e-6 : c.fields.dtype == DType::kBF16 ? 3e-3 : 1.5e-3;
  for (const Index& index : tensors.lines(kOut)) {
    const int i = static_cast<int>(index[kRow]), j = static_cast<int>(index[kPosition]);
    const Line& x = inputs.x(inputs.at(index, i, j).line);
    const Line line = update(index, i, j);
    for (size_t k = 0; k < line.size(); ++k)
      out.values.push_back(line[k] + (c.residual ? x[k] : 0));
    out.slack.push_back(0);
  }
  return reference;
}

}  // namespace

Case make_case(const Checks& layer, const Spec& spec) {
  const Fields& s = spec.fields;
  Case c{.name = spec.name,
         .description =
             fmt::format("{} of {}x{} times {}x{}x{} {}, {} wide", layer.operation.name, spec.batch,
                         spec.samples, s.tokens, s.tokens, s.channels, name_of(s.dtype), s.width()),
         .tier = spec.tier,
         .sampled = spec.sampled,
         .in_place = spec.in_place ? kOut : -1,
         .seed = spec.seed,
         .problem = {.operation = &layer.operation,
                     .precision = spec.full ? Precision::kFull : Precision::kTF32},
         .tensors = place(layer, spec),
         .flops = {layer.flops(s) * spec.batch * spec.samples * s.tokens * s.tokens},
         .fill = [spec](Tensors& tensors) { fill_tensors(spec, tensors); },
         .reference = [&layer, spec](const Tensors& t) { return expect(layer, spec, t); }};
  c.problem.scalars[kResidual] = spec.residual;
  if (spec.in_parts) c.problem.spare_bytes = 0;
  // Small cases too then give a block several rounds.
  if (spec.tier == Tier::kSmall) c.problem.compute_units = 2;
  layer.set_scalars(spec, c.problem);
  return c;
}

}  // namespace attnjit::templates::pair
