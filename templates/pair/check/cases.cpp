// The cases that every pair layer has.
#include <fmt/format.h>

#include "templates/pair/check/spec.hpp"

namespace attnjit::templates::pair {
namespace {

struct Catalogue {
  const Checks& layer;
  std::vector<Spec> specs;

  // The update is checked alone, unless a case asks for the residual, which could hide it.
  Spec& add(const std::string& name, int tokens, DType dtype = DType::kBF16, size_t width = 0) {
    Fields fields = layer.widths[width];
    fields.tokens = tokens;
    fields.dtype = dtype;
    return specs.emplace_back(Spec{.name = fmt::format("{}/{}", layer.operation.name, name),
                                   .fields = fields,
                                   .other_way = specs.size() % 2 == 1,
                                   .residual = false,
                                   .seed = specs.size() + 1});
  }
};

constexpr size_t kNarrow = 1;  // every layer's second width is 64 channels

void add_small(Catalogue& list, const Checks& layer) {
  list.add("tokens/1", 1).mask = Masking::kNone;
  list.add("tokens/17", 17).residual = true;
  list.add("tokens/65", 65, DType::kBF16, kNarrow).mask = Masking::kPadding;
  for (const DType dtype : kFloats) {
    Spec& spec = list.add(fmt::format("in-place/{}", name_of(dtype)), 9, dtype);
    spec.in_place = spec.residual = true;
    spec.weight_dtype = spec.mask_dtype = dtype;
  }
  for (size_t w = 1; w < layer.widths.size(); ++w) {
    const Fields& width = layer.widths[w];
    list.add(fmt::format("width/{}x{}", width.channels, width.width()), 7, DType::kF32, w);
  }
  for (const auto& [name, values] : {std::pair("large", Values::kLarge),
                                     {"outlier", Values::kOutlier},
                                     {"zero-rows", Values::kZeroRows},
                                     {"large-weights", Values::kLargeWeights},
                                     {"small-weights", Values::kSmallWeights}}) {
    list.add(fmt::format("values/{}", name), 8, DType::kF32).values = values;
  }
  Spec& batches = list.add("batches", 5);
  batches.batch = 2;
  batches.samples = 3;
  batches.mask_dtype = DType::kBool;
  batches.strided = batches.transpose_bias = true;
  Spec& parts = list.add("in-parts", 33, DType::kBF16, kNarrow);
  parts.in_parts = parts.in_place = parts.residual = true;
}

void add_models(Catalogue& list, const Checks& layer) {
  for (size_t w = 0; w < layer.widths.size(); ++w) {
    for (const DType dtype : {DType::kBF16, DType::kF32}) {
      const Fields& width = layer.widths[w];
      Spec& spec =
          list.add(fmt::format("model/{}x{}/{}", width.channels, width.width(), name_of(dtype)),
                   w == 0 ? 590 : 203, dtype, w);
      spec.tier = Tier::kDefault;
      spec.sampled = true;
      spec.mask = Masking::kPadding;
      spec.other_way = false;
    }
  }
  for (const bool in_parts : {false, true}) {
    Spec& spec = list.add(in_parts ? "many-rounds/in-parts" : "many-rounds/whole", 130, DType::kF16,
                          kNarrow);
    spec.tier = Tier::kDefault;
    spec.batch = 2;
    spec.in_parts = in_parts;
    spec.in_place = spec.residual = spec.transpose_bias = true;
  }
}

}  // namespace

std::vector<Case> all_cases(const Checks& layer) {
  Catalogue list{layer};
  add_small(list, layer);
  add_models(list, layer);
  std::vector<Case> all;
  for (const Spec& spec : list.specs) all.push_back(make_case(layer, spec));
  return all;
}

std::vector<Case> random_case(const Checks& layer, uint64_t seed) {
  Random random(seed);
  Spec spec{.name = fmt::format("{}/random/{}", layer.operation.name, seed),
            .fields = layer.widths[random.bits() % layer.widths.size()],
            .batch = random.between(1, 2),
            .samples = random.between(1, 2),
            .other_way = random.chance(50),
            .transpose_bias = random.chance(50),
            .residual = random.chance(50),
            .in_place = random.chance(30),
            .mask = random.one_of({Masking::kNone, Masking::kPadding, Masking::kRandom}),
            .mask_dtype = random.one_of({DType::kBool, DType::kBF16, DType::kF32}),
            .weight_dtype = random.one_of({DType::kBF16, DType::kF16, DType::kF32}),
            .seed = seed};
  spec.strided = !spec.in_place && random.chance(50);
  spec.fields.tokens = random.between(1, 9);
  spec.fields.dtype = kFloats[random.between(0, 2)];
  return {make_case(layer, spec)};
}

Case model_case(const Checks& layer, const ModelCall& call) {
  Spec spec{.name = call.name,
            .fields = call.signature.as<Fields>(),
            .samples = call.samples,
            .mask = call.mask == "none"     ? Masking::kNone
                    : call.mask == "random" ? Masking::kRandom
                                            : Masking::kPadding,
            .tier = Tier::kDefault,
            .sampled = true};
  spec.fields.tokens = call.tokens;
  return make_case(layer, spec);
}

}  // namespace attnjit::templates::pair
