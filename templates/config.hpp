#pragma once

#include "templates/kernels/config.hpp"
#include "templates/variant.hpp"

namespace attnjit::templates {

// Whether the kernel multiplies matrices, and so has a tile.
constexpr bool is_tiled(Kernel kernel) {
  return kernel != Kernel::kPack && kernel != Kernel::kBackwardPrepare &&
         kernel != Kernel::kBackwardReduce;
}

// wgmma needs 64 queries to fill it, and masks of pairs come with 32.
constexpr Family layer_of(const Variant& variant) {
  const bool suits_wgmma = is_tiled(variant.kernel) && !variant.signature.pair_mask;
  return variant.target->family == Family::kHopper && !suits_wgmma ? Family::kMma
                                                                   : variant.target->family;
}

// The variant as its kernel sees it.
constexpr kernels::Config config_of(const Variant& variant) {
  const Signature& s = variant.signature;
  const Tile& t = variant.tile;
  return {.layer = static_cast<int>(layer_of(variant)),
          .wave_size = variant.target->wave_size,
          .kernel = static_cast<int>(variant.kernel),
          .storage = static_cast<int>(s.dtype),
          .terms = s.dtype == DType::kF32 && s.precision == Precision::kFull ? 3 : 1,
          .bias = static_cast<int>(s.bias),
          .pair_mask = s.pair_mask,
          .aligned = s.aligned,
          .head_dim = s.head_dim,
          .waves = t.waves,
          .row_groups = t.row_groups,
          .rows = t.rows,
          .tiles = t.tiles,
          .steps = t.steps,
          .stages = t.stages,
          .blocks = t.blocks};
}

constexpr int block_threads(const Variant& variant) {
  return is_tiled(variant.kernel) ? config_of(variant).threads() : kernels::kHelperThreads;
}

// The tile that a variant has unless it was tuned. The variant's own tile is ignored.
Tile default_tile(const Variant& variant);

// The most kernels that one call launches.
using VariantList = std::array<Variant, 6>;

// Writes the variants of one call, in launch order, and returns their number. `many_rows` says
// that enough rows share the bias to fill tiles of several rows.
size_t select_variants(const Target& target, const Signature& signature, bool many_rows,
                       VariantList& variants);

}  // namespace attnjit::templates
