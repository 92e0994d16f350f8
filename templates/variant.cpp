#include "templates/variant.hpp"

#include <algorithm>
#include <bit>

#include "templates/operation.hpp"

namespace attnjit::templates {

bool Variant::generic() const {
  return std::ranges::all_of(signature.operation->fields, [&](const Field& field) {
    return field.kind != Field::kLength || signature[field] == 0;
  });
}

const KernelSpec& Variant::spec() const { return signature.operation->kernels[kernel]; }
std::string_view Variant::role() const { return spec().name; }

size_t VariantHash::operator()(const Variant& variant) const noexcept {
  uint64_t hash = std::bit_cast<uintptr_t>(variant.target) * 31 +
                  std::bit_cast<uintptr_t>(variant.signature.operation) + variant.kernel;
  const auto mix = [&]<size_t kCount>(const std::array<int32_t, kCount>& values) {
    for (const uint64_t pair : std::bit_cast<std::array<uint64_t, kCount / 2>>(values))
      hash = (std::rotl(hash, 23) ^ pair) * 0x9e3779b97f4a7c15;
  };
  mix(variant.signature.values);
  mix(variant.tile.values);
  return hash ^ hash >> 32;
}

Variant generic_of(const Variant& variant) {
  if (variant.generic()) return variant;
  const Operation& operation = *variant.signature.operation;
  Variant generic = variant;
  for (const Field& field : operation.fields) {
    if (field.kind == Field::kLength) generic.signature[field] = 0;
  }
  return operation.make_generic != nullptr ? operation.make_generic(generic) : generic;
}

std::vector<Variant> planned_variants(const Target& target, const Signature& signature,
                                      const Problem& example) {
  const Plan plan = make_plan(target, example, nullptr);
  std::vector<Variant> all = plan.distinct_variants();
  if (Variant{.signature = signature}.generic())
    std::ranges::transform(all, all.begin(), generic_of);
  std::ranges::stable_partition(all, [](const Variant& v) { return v.tile != Tile{}; });
  return all;
}

std::vector<Variant> example_variants(const Target& target, const Signature& signature) {
  return planned_variants(target, signature, example_call(target, signature));
}

std::vector<Variant> variants_for(const Target& target, const Signature& signature) {
  validate(signature);
  const auto list = signature.operation->variants;
  std::vector<Variant> all;
  for (const Variant& exact : (list != nullptr ? list : example_variants)(target, signature)) {
    for (const Variant& variant : {exact, generic_of(exact)}) {
      if (std::ranges::find(all, variant) == all.end()) all.push_back(variant);
    }
  }
  return all;
}

}  // namespace attnjit::templates
