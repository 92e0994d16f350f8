// Chooses how a kernel's blocks divide the work.

#include <algorithm>

#include "templates/ops/attention/attention.hpp"

namespace attnjit::templates::attention {
namespace {

using kernels::ceil_div;

Config config_with(Variant variant, const Tile& tile) {
  variant.tile = tile;
  return config_of(variant);
}

// How much a wave holds for each owned position, in units of a 32-wide 16-bit head.
int weight(const Config& config) {
  return ceil_div(config.padded_dim() * (config.terms == 1 ? 1 : 2), 32);
}

// The waves that multiply together.
int team_waves(const Config& config) { return config.layer == kernels::kHopper ? 4 : 1; }

// A stage is whole boxes of a tensor map.
int fewest_steps(const Config& config) {
  return config.uses_tensor_maps() ? kernels::kBoxPositions / kernels::kStep : 1;
}

Tile tile(int waves, int row_groups, int rows, int tiles, int steps, int stages, int blocks) {
  const auto byte = [](int x) { return static_cast<uint8_t>(x); };
  return {byte(waves), byte(row_groups), byte(rows),  byte(tiles),
          byte(steps), byte(stages),     byte(blocks)};
}

Tile nvidia_tile(const Config& config, bool many_rows) {
  const int load = weight(config);
  const int stages = config.asynchronous() ? 3 : 2;
  if (config.kernel == kernels::kBackwardBias) {
    return tile(4, 1, 1, load == 1 ? 2 : 1, 2, stages, 2);
  }
  if (!config.asynchronous() || config.pair_mask) {
    return tile(4, 1, 1, load <= 2 && config.is_forward() ? 2 : 1, 1, stages, 2);
  }
  if (load > 1) return tile(4, 1, 1, load == 2 && config.is_forward() ? 2 : 1, 2, stages, 2);
  if (!config.is_forward()) return tile(4, 1, 1, 2, 2, stages, 2);
  return many_rows ? tile(4, 1, 2, 2, 2, stages, 2) : tile(4, 1, 1, 2, 2, stages, 3);
}

// These tiles were timed. Those of mma and AMD follow from registers and static counts.
Tile hopper_tile(const Config& config, bool many_rows, int keys) {
  const int load = weight(config);
  if (!config.asynchronous()) {
    return tile(8, 1, 1, 1, 2, 2, config.padded_dim() <= 32 && config.is_forward() ? 2 : 1);
  }
  if (load > 1) return tile(8, 1, 1, 1, 2, 3, load == 2 && config.is_forward() ? 2 : 1);
  if (config.kernel == kernels::kBackwardBias) return tile(4, 1, 1, 1, 2, 3, 3);
  if (config.kernel == kernels::kBackwardKey && keys > 1000) return tile(8, 1, 1, 1, 8, 2, 2);
  if (!config.is_forward()) return tile(4, 1, 1, 1, 4, 2, 4);
  if (config.kernel == kernels::kForwardOnline) return tile(8, 1, 1, 1, 4, 3, 2);
  // Two rows halve the bias's traffic and its unpacking, which counts once the GPU runs at its
  // power limit. Until then a third block gains more, as it hides the others' first and last steps.
  if (many_rows && keys > 1000) return tile(8, 1, 2, 1, 6, 2, 2);
  return tile(8, 1, 1, 1, 4, keys > 256 ? 4 : 3, 3);
}

Tile amd_tile(const Config& config, bool many_rows) {
  const bool light =
      weight(config) == 1 && config.terms == 1 && config.aligned && !config.pair_mask;
  const int rows = many_rows && light && config.is_forward() ? 2 : 1;
  if (config.layer == kernels::kCdna) {
    return tile(4, 1, rows, 1, light ? 2 : 1, 2, light ? 2 : 1);
  }
  if (config.layer == kernels::kVector) return tile(4, 1, 1, 1, 1, 2, 1);
  return tile(8, 1, rows, 1, light ? 2 : 1, 2, 1);
}

}  // namespace

Tile default_tile(const Variant& variant) {
  const Config config = config_of(variant);
  const auto s = variant.signature.as<Fields>();
  const bool many_rows = s.shared_bias;
  Tile t = config.layer == kernels::kHopper ? hopper_tile(config, many_rows, s.keys)
           : config.layer == kernels::kMma  ? nvidia_tile(config, many_rows)
                                            : amd_tile(config, many_rows);

  // A short sequence needs no more than covers it.
  if (!variant.generic()) {
    const bool owns_keys = variant.kernel == kBackwardKey;
    const int owned_tiles = ceil_div(owns_keys ? s.keys : s.queries, config.owned());
    const int steps = ceil_div(owns_keys ? s.queries : s.keys, kernels::kStep);
    t.tiles = std::min<int>(t.tiles, owned_tiles);
    t.steps = std::min<int>(t.steps, kernels::round_up(steps, fewest_steps(config)));
    const int waves = kernels::round_up(ceil_div<int>(owned_tiles, t.tiles), team_waves(config));
    if (weight(config) <= 2) t.waves = std::min<int>(t.waves, waves);
  }

  const int fewest_stages = config.asynchronous() ? 2 : 1;
  while (config_with(variant, t).shared_bytes() * t.blocks > variant.target->max_shared_bytes) {
    if (t.stages > fewest_stages) {
      --t.stages;
    } else if (t.steps > fewest_steps(config)) {
      t.steps -= fewest_steps(config);
    } else if (t.blocks > 1) {
      --t.blocks;
    } else {
      t.waves -= team_waves(config);
    }
  }
  return t;
}

bool takes_tile(const Variant& variant) {
  const Config config = config_of(variant);
  // wgmma's operands cannot be spilled, and with more threads they have too few registers.
  return is_tiled(variant.kernel) &&
         (variant.signature.as<Fields>().shared_bias || config.block_rows() == 1) &&
         config.waves % team_waves(config) == 0 && config.steps % fewest_steps(config) == 0 &&
         (config.stages >= 2 || !config.asynchronous()) &&
         (config.layer != kernels::kHopper || config.threads() * config.blocks <= 1024);
}

}  // namespace attnjit::templates::attention
