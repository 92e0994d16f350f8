// Chooses how a kernel's blocks divide the work.

#include <algorithm>

#include "templates/ops/attention/attention.hpp"

namespace attnjit::templates::attention {
namespace {

using kernels::ceil_div;

// With one row group.
constexpr Tiling tile_of(int waves, int rows, int tiles, int steps, int stages, int blocks) {
  return {waves, 1, rows, tiles, steps, stages, blocks, 0, 0};
}

// How much a wave holds for each owned position, in units of a 32-wide 16-bit head.
int weight(const Config& config) {
  return ceil_div(kernels::round_up(config.head_dim, kernels::kMmaK) * std::min(config.terms, 2),
                  32);
}

// A stage is whole boxes of a tensor map.
int fewest_steps(const Config& config) {
  return config.stage().uses_tensor_maps() ? kernels::kBoxPositions / kStep : 1;
}

// The bias gradient goes through memory once for each set of rows, so a wave takes all that it can.
int summed_rows(const Config& config, bool many_rows) {
  if (!many_rows || !config.bias_gradient || config.terms > 1 || !config.aligned ||
      config.pair_mask)
    return 1;
  // Copies through registers leave room for three.
  return std::max((config.stage().async() ? 4 : 3) / weight(config), 1);
}

// These tiles were timed. The others follow from registers and static counts.
Tiling warpgroup_tile(const Config& config, bool many_rows, int keys) {
  const int load = weight(config), rows = summed_rows(config, many_rows);
  const bool forward = config.kernel == kForward;
  if (!config.stage().async())
    return tile_of(8, 1, 1, 2, 2, config.head_dim <= 32 && forward ? 2 : 1);
  if (rows > 1) return tile_of(8, rows, 1, 2, 3, 1);
  if (load > 1) return load == 2 && forward ? tile_of(8, 1, 1, 4, 3, 2) : tile_of(8, 1, 1, 2, 3, 1);
  if (config.kernel == kBackwardKey && keys > 1000) return tile_of(8, 1, 1, 8, 2, 2);
  if (!forward) return tile_of(4, 1, 1, 4, 2, config.bias_gradient ? 3 : 4);
  if (config.converts()) return tile_of(8, many_rows ? 2 : 1, 1, 4, 3, 2);
  return tile_of(8, 1, 1, 4, 3, config.bias == kernels::kF32 ? 2 : 3);
}

// A stage is one box of keys, and a wave has one tile of one row.
constexpr Tiling staged_tile(int waves, int row_groups, int stages) {
  return {waves, row_groups, 1, 1, kernels::kBoxPositions / kStep, stages, 1, 0, 0};
}
constexpr Tiling kStagedTiles[] = {staged_tile(8, 3, 3), staged_tile(4, 6, 3),
                                   staged_tile(12, 2, 3), staged_tile(8, 2, 4),
                                   staged_tile(4, 3, 4)};

std::vector<Tile> staged_tiles() {
  std::vector<Tile> tiles;
  for (const Tiling& tiling : kStagedTiles) tiles.push_back(Tile::of(kTuningSpace, tiling));
  return tiles;
}

Tiling async_tile(const Config& config, bool many_rows) {
  const int load = weight(config), rows = summed_rows(config, many_rows);
  const bool forward = config.kernel == kForward, async = config.stage().async();
  const int stages = async ? 3 : 2;
  if (rows > 1) return tile_of(8, rows, 1, 1, stages, 1);
  if (!async || config.pair_mask)
    return tile_of(4, 1, load <= 2 && forward && config.terms == 1 ? 2 : 1, 1, stages, 2);
  if (load > 1) return tile_of(4, 1, load == 2 && forward ? 2 : 1, 2, stages, 2);
  if (!forward) return tile_of(4, 1, 2, 2, stages, 2);
  return many_rows ? tile_of(4, 2, 2, 2, stages, 2) : tile_of(4, 1, 2, 2, stages, 3);
}

Tiling plain_tile(const Config& config, bool many_rows) {
  if (!config.arch.matrix_cores) return tile_of(4, 1, 1, 1, 2, 1);
  const bool light = weight(config) == 1 && config.aligned && !config.pair_mask;
  const int waves = 128 / config.arch.mma_m, blocks = light && waves == 4 ? 2 : 1;
  int rows = summed_rows(config, many_rows);
  // Where weights are cheap to round, the bias and the copies count for more, and rows share them.
  if (many_rows && light && config.kernel == kForward) {
    rows = config.arch.packs_bf16 && config.storage != kernels::kF32 ? 3 : 2;
  }
  // With more steps in a stage, a step's wait for its bias would wait for the next stage too.
  return tile_of(waves, rows, 1, 1, config.short_of_registers() ? 1 : 2, blocks);
}

bool takes_tile(const Variant& variant) {
  const Config config = config_of(variant);
  const auto tiling = variant.tile.as<Tiling>();
  if (variant.target->vendor != Vendor::kAmd && (tiling.order != 0 || tiling.hints != 0))
    return false;
  if (config.staged) return std::ranges::count(staged_tiles(), variant.tile) != 0;
  // The rows of a wave decide the order in which the bias gradient is summed.
  if (config.bias_gradient &&
      (config.row_groups != 1 || config.rows != default_tile(variant).as<Tiling>().rows))
    return false;
  // A warpgroup's operands cannot be spilled, and with more threads they have too few registers.
  const int group = config.arch.warpgroup_waves;
  return (variant.signature.as<Fields>().shared_bias || config.block_rows() == 1) &&
         config.waves % group == 0 && config.steps % fewest_steps(config) == 0 &&
         (config.stages >= 2 || !config.stage().async()) &&
         (group == 1 || config.threads() * config.blocks <= 1024);
}

// Each candidate changes one size, alone or with the blocks that then fit.
std::vector<Tile> neighbours(const Variant& variant) {
  const auto own = variant.tile.as<Tiling>();
  std::vector<Tile> tiles;
  const auto add = [&](int Tiling::* size, int value, int blocks) {
    Tiling other = own;
    other.blocks = blocks;
    other.*size = value;
    tiles.push_back(Tile::of(kTuningSpace, other));
  };
  for (const auto size :
       {&Tiling::waves, &Tiling::row_groups, &Tiling::rows, &Tiling::tiles, &Tiling::steps}) {
    add(size, own.*size / 2, own.blocks);
    add(size, own.*size * 2, own.blocks);
    add(size, own.*size / 2, own.blocks * 2);
    add(size, own.*size * 2, own.blocks / 2);
  }
  for (const auto size : {&Tiling::stages, &Tiling::blocks}) {
    add(size, own.*size - 1, own.blocks);
    add(size, own.*size + 1, own.blocks);
  }
  return tiles;
}

// Nobody has timed these. Vector instructions bound the loop, so first come the tiles that have
// fewer of them for each score, then those that overlap them better with the products.
std::vector<Tile> amd_candidates(const Variant& variant) {
  const auto own = variant.tile.as<Tiling>();
  const kernels::Arch& arch = variant.target->family.arch;
  Changes<Tiling> list{variant.tile};
  list.add({{&Tiling::rows, own.rows + 1}});
  list.add({{&Tiling::waves, own.waves * 2}, {&Tiling::blocks, ceil_div(own.blocks, 2)}});
  if (arch.matrix_cores) list.add({{&Tiling::hints, own.hints ^ kernels::kRaisePriority}});
  list.add({{&Tiling::rows, ceil_div(own.rows, 2)}, {&Tiling::blocks, own.blocks * 2}});
  list.add({{&Tiling::steps, own.steps * 2}});
  list.add({{&Tiling::order, own.order == kAsLaunched ? kInBands : kAsLaunched}});
  // The products of a light head have too few operands to read ahead.
  if (arch.matrix_cores && weight(config_of(variant)) > 1)
    list.add({{&Tiling::hints, own.hints ^ kernels::kReadAhead}});
  list.add({{&Tiling::tiles, own.tiles * 2}, {&Tiling::rows, ceil_div(own.rows, 2)}});
  list.add({{&Tiling::blocks, own.blocks + 1}});
  list.add({{&Tiling::waves, own.waves / 2}, {&Tiling::blocks, own.blocks * 2}});
  if (variant.signature.as<Fields>().bias != DType::kNone) {
    list.add({{&Tiling::order, kInWholeRows}});
    list.add({{&Tiling::order, kInNarrowBands}});
  }
  return list.tiles;
}

std::vector<Tile> candidates(const Variant& variant) {
  if (config_of(variant).staged) return staged_tiles();
  return (variant.target->vendor == Vendor::kAmd ? amd_candidates : neighbours)(variant);
}

constexpr TileParameter kParameters[] = {
    {'w', "waves"},  {'g', "row groups"},
    {'r', "rows"},   {'t', "tiles"},
    {'k', "steps"},  {'s', "stages"},
    {'b', "blocks"}, {'o', "order of the blocks", {1, 2, 3}, true},
    kHintsParameter};

}  // namespace

constexpr TuningSpace kTuningSpace = {kParameters, takes_tile, candidates};

Tile default_tile(Variant variant) {
  const Config config = config_of(variant);
  const auto s = variant.signature.as<Fields>();
  const Target& target = *variant.target;
  const int group = config.arch.warpgroup_waves;
  if (config.staged) {
    const bool one_group = !variant.generic() && s.queries <= group * config.arch.mma_m;
    return Tile::of(kTuningSpace, kStagedTiles[one_group ? 1 : 0]);
  }
  Tiling t = group > 1                  ? warpgroup_tile(config, s.shared_bias, s.keys)
             : config.arch.async_copies ? async_tile(config, s.shared_bias)
                                        : plain_tile(config, s.shared_bias);

  // A short sequence needs no more than covers it.
  if (!variant.generic()) {
    const bool owns_keys = variant.kernel == kBackwardKey;
    const int owned_tiles = ceil_div(owns_keys ? s.keys : s.queries, config.arch.mma_m);
    const int steps = ceil_div(owns_keys ? s.queries : s.keys, kStep);
    t.tiles = std::min(t.tiles, owned_tiles);
    t.steps = std::min(t.steps, kernels::round_up(steps, fewest_steps(config)));
    const int waves = kernels::round_up(ceil_div(owned_tiles, t.tiles), group);
    if (weight(config) <= 2) t.waves = std::min(t.waves, waves);
    // Many small heads come as a single row, which must fill the compute units by itself.
    const bool single =
        s.heads >= kManyHeads && weight(config) == 1 && !s.shared_bias && !config.arch.async_copies;
    while (single && t.waves > 1 &&
           s.heads * ceil_div(owned_tiles, t.waves) < target.compute_units) {
      t.waves /= 2;
    }
  }

  const int fewest_stages = config.stage().async() ? 2 : 1;
  while (true) {
    variant.tile = Tile::of(kTuningSpace, t);
    if (resources_of(variant).shared_bytes * t.blocks <= target.max_shared_bytes)
      return variant.tile;
    if (t.stages > fewest_stages) {
      --t.stages;
    } else if (t.steps > fewest_steps(config)) {
      t.steps -= fewest_steps(config);
    } else {
      --t.blocks;
    }
  }
}

}  // namespace attnjit::templates::attention
