// Which kernels a call takes, and what each is specialised on.
#include <algorithm>

#include "templates/ops/attention/attention.hpp"

namespace attnjit::templates::attention {

Variant make_variant(const Target& target, const Fields& call, int kernel, bool many_rows,
                     bool exact) {
  Fields s{.shared_bias = false};
  const bool typed = kernel == kPack ? converts(target, call) : kernel != kBackwardReduce;
  if (typed) {
    s.dtype = call.dtype;
    s.head_dim = call.head_dim;
    if (call.dtype == DType::kF32 && kernel != kBackwardPrepare) s.precision = call.precision;
  }
  if (!is_tiled(kernel)) return {&target, s.signature(), {}, kernel};

  s.backward = kernel != kForward;
  s.bias_gradient = call.bias_gradient && kernel == kBackwardQuery;
  s.stats = call.stats && converts(target, s) && call.aligned && !call.pair_mask;
  s.bias = call.bias;
  s.pair_mask = call.pair_mask;
  s.aligned = call.aligned;
  // Where lengths are linked, few rows of a call that models make with many are not worth a second
  // kernel for each length.
  if (exact && kernel == kForward && target.vendor == Vendor::kAmd && !many_rows &&
      call.heads < kManyHeads) {
    exact = !make_variant(target, call, kernel, true, false).signature.as<Fields>().shared_bias;
  }
  if (exact && call.keys != 0) {
    s.heads = call.heads;
    s.queries = call.queries;
    s.keys = call.keys;
  }
  s.shared_bias = many_rows && call.bias != DType::kNone;
  // A staged pass reads a float32 copy of any bias.
  if (s.shared_bias && can_be_staged(target, s)) s.bias = DType::kF32;
  const Tile tile = default_tile({&target, s.signature(), {}, kernel});
  // Where the tile has one row anyway, one kernel serves both classes.
  const auto tiling = tile.as<Tiling>();
  s.shared_bias = s.shared_bias && tiling.rows * tiling.row_groups > 1;
  return {&target, s.signature(), tile, kernel};
}

// Where that does not pay, or a backward pass must find the same scores, tf32 takes two terms.
bool converts(const Target& target, const Fields& call) {
  return call.dtype == DType::kF32 && call.precision == Precision::kTF32 && call.aligned &&
         !call.pair_mask && !call.backward && !call.stats && !target.family.arch.flushes_f16;
}

bool can_be_staged(const Target& target, const Fields& call) {
  return target.family.arch.warpgroup_waves > 1 && call.dtype != DType::kF32 && call.aligned &&
         call.head_dim <= kStagedHeadDim && call.bias != DType::kNone && !call.pair_mask &&
         !call.backward;
}

// A warpgroup needs 64 queries to fill it, and masks of pairs come with 32.
const Family& family_of(const Variant& variant) {
  const Target& target = *variant.target;
  const bool small = variant.signature.as<Fields>().pair_mask && target.wave_family != nullptr;
  return small ? *target.wave_family : target.family;
}

Config config_of(const Variant& variant) {
  const auto s = variant.signature.as<Fields>();
  const auto t = variant.tile.as<Tiling>();
  const kernels::Arch& arch = family_of(variant).arch;
  // Small float16 gradients would be flushed, and two terms of bfloat16 hold any float16.
  const bool widened = s.dtype == DType::kF16 && s.backward && arch.flushes_f16;
  const bool f16 = (s.dtype == DType::kF16 && !widened) || converts(*variant.target, s);
  const int f32_terms = s.precision == Precision::kFull   ? 3
                        : s.precision == Precision::kTF32 ? 2
                                                          : 1;
  return {.arch = arch,
          .kernel = variant.kernel,
          .storage = static_cast<int>(s.dtype),
          .type = f16 ? kernels::kF16 : kernels::kBF16,
          .terms = widened                          ? 2
                   : s.dtype == DType::kF32 && !f16 ? f32_terms
                                                    : 1,
          .bias = static_cast<int>(s.bias),
          .pair_mask = s.pair_mask != 0,
          .aligned = s.aligned != 0,
          .bias_gradient = s.bias_gradient != 0,
          .staged = s.shared_bias && can_be_staged(*variant.target, s),
          .head_dim = s.head_dim,
          .waves = t.waves,
          .row_groups = t.row_groups,
          .rows = t.rows,
          .tiles = t.tiles,
          .steps = t.steps,
          .stages = t.stages,
          .blocks = t.blocks,
          .order = variant.target->vendor == Vendor::kAmd ? t.order : kAsLaunched};
}

Resources resources_of(const Variant& variant) {
  const Config config = config_of(variant);
  if (is_tiled(variant.kernel)) return {config.threads(), config.shared_bytes(), config.blocks};
  return {kernels::kHelperThreads, config.converts() ? kMaxHeadDim * 4 : 0};
}

std::span<const int> kernels_of(const Fields& call) {
  static constexpr int kForwardPass[] = {kPack, kForward};
  static constexpr int kBackwardPass[] = {kPack, kBackwardPrepare, kBackwardQuery, kBackwardKey,
                                          kBackwardReduce};
  if (!call.backward) return kForwardPass;
  return std::span(kBackwardPass).first(std::size(kBackwardPass) - (call.bias_gradient ? 0 : 1));
}

std::vector<Variant> variants_of(const Target& target, const Fields& call, bool many_rows) {
  std::vector<Variant> all;
  for (const int kernel : kernels_of(call))
    all.push_back(make_variant(target, call, kernel, many_rows, true));
  return all;
}

std::vector<Variant> all_variants(const Target& target, const Signature& signature) {
  const auto call = signature.as<Fields>();
  std::vector<Variant> all;
  for (const bool many_rows : {call.shared_bias != 0, false})
    std::ranges::copy(variants_of(target, call, many_rows), std::back_inserter(all));
  std::ranges::stable_partition(all, is_tiled, &Variant::kernel);
  return all;
}

Variant make_generic(const Variant& variant) {
  const auto s = variant.signature.as<Fields>();
  return make_variant(*variant.target, s, variant.kernel, s.shared_bias, false);
}

}  // namespace attnjit::templates::attention
