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

  Spec& add_composed(const std::string& name, int tokens, DType dtype, const Fields& widths) {
    Spec& spec = add("composed/" + name, tokens);
    spec.fields = widths;
    spec.fields.tokens = tokens;
    spec.fields.dtype = dtype;
    spec.full = dtype == DType::kF32;
    return spec;
  }
};

constexpr std::pair<const char*, Values> kHardValues[] = {{"large", Values::kLarge},
                                                          {"outlier", Values::kOutlier},
                                                          {"zero-rows", Values::kZeroRows},
                                                          {"large-weights", Values::kLargeWeights},
                                                          {"small-weights", Values::kSmallWeights}};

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
  for (const auto& [name, values] : kHardValues) {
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

// In float32 these are at full precision.
void add_composed(Catalogue& list, const Checks& layer) {
  const Fields& narrow = layer.composed_widths[0];
  Spec& parts = list.add_composed("in-parts", 25, DType::kF32, narrow);
  parts.in_parts = parts.in_place = parts.residual = parts.other_way = true;
  Spec& batches = list.add_composed("batches", 3, DType::kF32, narrow);
  batches.batch = batches.samples = 2;
  batches.mask_dtype = DType::kBool;
  batches.weight_dtype = DType::kBF16;
  batches.strided = batches.transpose_bias = true;
  batches.fields.offsets = 1;
  batches.other_way = false;

  const auto add = [&](const std::string& name, int tokens, DType dtype,
                       const Fields& widths) -> Spec& {
    Spec& spec = list.add_composed(name, tokens, dtype, widths);
    spec.tier = Tier::kDefault;
    spec.mask_dtype = dtype;
    return spec;
  };
  add("one-token", 1, DType::kF32, narrow).mask = Masking::kNone;
  for (const auto& [name, values] : kHardValues)
    add(name, 35, DType::kF32, layer.widths[0]).values = values;
  // With one term, these pass through float16.
  for (const auto& [name, values] : kHardValues) {
    Spec& spec = add(fmt::format("tf32/{}", name), 18, DType::kF32, narrow);
    spec.values = values;
    spec.full = false;
    spec.in_parts = values == Values::kLargeWeights;
    if (values == Values::kLargeWeights || values == Values::kSmallWeights)
      spec.tier = Tier::kSmall;
  }
  Spec& model = add("model", 301, DType::kF32, layer.widths[0]);
  model.sampled = true;
  model.mask = Masking::kPadding;
  model.other_way = false;
  for (const Fields& widths : layer.composed_widths.subspan(1)) {
    add(fmt::format("width/{}", widths.channels), 19, DType::kBF16, widths).residual =
        widths.channels == kWidest;
  }
  Spec& offsets = add("offsets", 17, DType::kF32, layer.widths[0]);
  offsets.full = false;
  offsets.fields.offsets = 1;
  offsets.fields.relu = find_scalar(layer.operation, "relu") >= 0 ? 1 : 0;
  if (find_scalar(layer.operation, "rms") >= 0)
    add("rms", 17, DType::kBF16, layer.widths[0]).fields.rms = 1;
  Spec& many = add("many-batches", 15, DType::kF16, narrow);
  many.batch = 2;
  many.samples = 5;
  many.in_parts = many.in_place = many.residual = true;
}

}  // namespace

std::vector<Case> all_cases(const Checks& layer) {
  Catalogue list{layer};
  add_small(list, layer);
  add_models(list, layer);
  add_composed(list, layer);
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
  spec.full = spec.fields.dtype == DType::kF32 && random.chance(50);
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
  spec.full = spec.fields.is_full_fp32();
  return make_case(layer, spec);
}

}  // namespace attnjit::templates::pair
