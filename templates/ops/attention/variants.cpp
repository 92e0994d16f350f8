// Which kernels a call takes, and what each is specialised on.
#include <algorithm>

#include "templates/ops/attention/attention.hpp"

namespace attnjit::templates::attention {
namespace {

// Keeps only what the kernel's source depends on. In a variant, `shared_bias` is the row class.
Variant make_variant(const Target& target, const Fields& call, int kernel, bool many_rows,
                     bool exact) {
  Fields s{.shared_bias = false};
  if (kernel != kPack && kernel != kBackwardReduce) {
    s.dtype = call.dtype;
    s.head_dim = call.head_dim;
  }
  if (!is_tiled(kernel)) return {&target, s.signature(), {}, kernel};

  s.precision = call.dtype == DType::kF32 ? call.precision : Precision::kFull;
  s.bias = call.bias;
  s.pair_mask = call.pair_mask;
  s.aligned = call.aligned;
  if (exact && call.keys != 0) {
    s.heads = call.heads;
    s.queries = call.queries;
    s.keys = call.keys;
  }
  s.shared_bias = many_rows && call.bias != DType::kNone && kernel != kBackwardBias;
  const Tile tile = default_tile({&target, s.signature(), {}, kernel});
  // Where the tile has one row anyway, one kernel serves both classes.
  s.shared_bias = s.shared_bias && tile.rows * tile.row_groups > 1;
  return {&target, s.signature(), tile, kernel};
}

}  // namespace

Config config_of(const Variant& variant) {
  const auto s = variant.signature.as<Fields>();
  const Tile& t = variant.tile;
  // wgmma needs 64 queries to fill it, and masks of pairs come with 32.
  const bool suits_wgmma = is_tiled(variant.kernel) && !s.pair_mask;
  const Family family = variant.target->family;
  return {
      .layer = static_cast<int>(family == Family::kHopper && !suits_wgmma ? Family::kMma : family),
      .wave_size = variant.target->wave_size,
      .kernel = variant.kernel,
      .storage = static_cast<int>(s.dtype),
      .terms = s.dtype == DType::kF32 && s.precision == Precision::kFull ? 3 : 1,
      .bias = static_cast<int>(s.bias),
      .pair_mask = s.pair_mask != 0,
      .aligned = s.aligned != 0,
      .head_dim = s.head_dim,
      .waves = t.waves,
      .row_groups = t.row_groups,
      .rows = t.rows,
      .tiles = t.tiles,
      .steps = t.steps,
      .stages = t.stages,
      .blocks = t.blocks};
}

Resources resources_of(const Variant& variant) {
  if (!is_tiled(variant.kernel)) return {kernels::kHelperThreads};
  const Config config = config_of(variant);
  return {config.threads(), config.shared_bytes()};
}

void add_launches(const Target& target, const Fields& call, bool many_rows, Plan& plan) {
  const auto add = [&](int kernel, bool exact) {
    plan.add(make_variant(target, call, kernel, many_rows, exact));
  };
  add(kPack, false);
  if (call.backward) {
    add(kBackwardPrepare, false);
    add(kBackwardQuery, true);
    add(kBackwardKey, true);
    if (call.bias_gradient) {
      add(kBackwardBias, true);
      add(kBackwardReduce, false);
    }
  } else if (call.dtype == DType::kF16) {
    add(kForwardOnline, true);
  } else {
    add(kForward, true);
    if (!config_of(plan.variants().back()).redoes_itself()) add(kForwardOnline, false);
  }
}

std::vector<Variant> all_variants(const Target& target, const Signature& signature) {
  const auto call = signature.as<Fields>();
  std::vector<Variant> all;
  for (const bool many_rows : {call.shared_bias != 0, false}) {
    Plan plan;
    add_launches(target, call, many_rows, plan);
    all.insert(all.end(), plan.variants().begin(), plan.variants().end());
  }
  std::ranges::stable_partition(all, is_tiled, &Variant::kernel);
  return all;
}

Variant make_generic(const Variant& variant) {
  const auto s = variant.signature.as<Fields>();
  return make_variant(*variant.target, s, variant.kernel, s.shared_bias, false);
}

}  // namespace attnjit::templates::attention
