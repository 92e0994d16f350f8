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

std::string_view Variant::role() const { return signature.operation->kernels[kernel]; }

size_t VariantHash::operator()(const Variant& variant) const noexcept {
  uint64_t hash = std::bit_cast<uint64_t>(variant.tile) ^ std::bit_cast<uintptr_t>(variant.target);
  hash += std::bit_cast<uintptr_t>(variant.signature.operation) + variant.kernel;
  for (const uint64_t pair : std::bit_cast<std::array<uint64_t, 8>>(variant.signature.values)) {
    hash = (std::rotl(hash, 23) ^ pair) * 0x9e3779b97f4a7c15;
  }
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

std::vector<Variant> variants_for(const Target& target, const Signature& signature) {
  validate(signature);
  std::vector<Variant> all;
  for (const Variant& exact : signature.operation->variants(target, signature)) {
    for (const Variant& variant : {exact, generic_of(exact)}) {
      if (std::ranges::find(all, variant) == all.end()) all.push_back(variant);
    }
  }
  return all;
}

}  // namespace attnjit::templates
