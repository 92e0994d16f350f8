#include "templates/variant.hpp"

#include <algorithm>
#include <bit>

#include "templates/config.hpp"

namespace attnjit::templates {
namespace {

// Keeps only what the kernel's source depends on. In a variant, `shared_bias` is the row class.
Variant make_variant(const Target& target, const Signature& call, Kernel kernel, bool many_rows,
                     bool exact) {
  Variant variant{.target = &target, .kernel = kernel};
  Signature& s = variant.signature;
  s.shared_bias = false;
  if (kernel == Kernel::kPack || kernel == Kernel::kBackwardReduce) return variant;
  s.dtype = call.dtype;
  s.head_dim = call.head_dim;
  if (!is_tiled(kernel)) return variant;

  s.precision = call.dtype == DType::kF32 ? call.precision : Precision::kFull;
  s.bias = call.bias;
  s.pair_mask = call.pair_mask;
  s.aligned = call.aligned;
  if (exact && call.keys != 0) {
    s.heads = call.heads;
    s.queries = call.queries;
    s.keys = call.keys;
  }
  s.shared_bias = many_rows && call.bias != DType::kNone && kernel != Kernel::kBackwardBias;
  variant.tile = default_tile(variant);
  // Where the tile has one row anyway, one kernel serves both classes.
  s.shared_bias &= variant.tile.rows * variant.tile.row_groups > 1;
  return variant;
}

}  // namespace

size_t VariantHash::operator()(const Variant& variant) const noexcept {
  const Signature& s = variant.signature;
  uint64_t hash = std::bit_cast<uint64_t>(variant.tile) ^ std::bit_cast<uintptr_t>(variant.target);
  for (const int field :
       {s.heads << 8 | s.head_dim, s.queries, s.keys,
        static_cast<int>(variant.kernel) << 12 | static_cast<int>(s.dtype) << 8 |
            static_cast<int>(s.bias) << 4 | static_cast<int>(s.precision) << 3 |
            s.shared_bias << 2 | s.pair_mask << 1 | static_cast<int>(s.aligned)}) {
    hash = (std::rotl(hash, 23) ^ static_cast<uint32_t>(field)) * 0x9e3779b97f4a7c15;
  }
  return hash ^ hash >> 32;
}

Variant generic_of(const Variant& variant) {
  if (variant.generic()) return variant;
  return make_variant(*variant.target, variant.signature, variant.kernel,
                      variant.signature.shared_bias, false);
}

size_t select_variants(const Target& target, const Signature& signature, bool many_rows,
                       VariantList& variants) {
  size_t count = 0;
  const auto add = [&](Kernel kernel, bool exact) {
    variants[count++] = make_variant(target, signature, kernel, many_rows, exact);
  };
  add(Kernel::kPack, false);
  if (signature.backward) {
    add(Kernel::kBackwardPrepare, false);
    add(Kernel::kBackwardQuery, true);
    add(Kernel::kBackwardKey, true);
    if (signature.bias_gradient) {
      add(Kernel::kBackwardBias, true);
      add(Kernel::kBackwardReduce, false);
    }
  } else if (signature.dtype == DType::kF16) {
    add(Kernel::kForwardOnline, true);
  } else {
    add(Kernel::kForward, true);
    if (!config_of(variants[count - 1]).redoes_itself()) add(Kernel::kForwardOnline, false);
  }
  return count;
}

std::vector<Variant> variants_for(const Target& target, const Signature& signature) {
  validate(signature);
  std::vector<Variant> all;
  const auto add = [&](const Variant& variant) {
    if (std::ranges::find(all, variant) == all.end()) all.push_back(variant);
  };
  for (const bool many_rows : {signature.shared_bias, false}) {
    VariantList call;
    const auto end = call.begin() + select_variants(target, signature, many_rows, call);
    std::stable_partition(call.begin(), end, [](const Variant& v) { return is_tiled(v.kernel); });
    std::for_each(call.begin(), end, add);
    std::for_each(call.begin(), end, [&](const Variant& v) { add(generic_of(v)); });
  }
  return all;
}

}  // namespace attnjit::templates
