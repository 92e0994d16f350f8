// Chooses how a kernel's blocks divide the work.

#include <algorithm>
#include <cctype>

#include "support/error.hpp"
#include "templates/config.hpp"

namespace attnjit::templates {
namespace {

using kernels::ceil_div;
using kernels::Config;

constexpr std::pair<char, uint8_t Tile::*> kLetters[] = {
    {'w', &Tile::waves}, {'g', &Tile::row_groups}, {'r', &Tile::rows},  {'t', &Tile::tiles},
    {'k', &Tile::steps}, {'s', &Tile::stages},     {'b', &Tile::blocks}};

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
  const Signature& s = variant.signature;
  const bool many_rows = s.shared_bias;
  Tile t = config.layer == kernels::kHopper ? hopper_tile(config, many_rows, s.keys)
           : config.layer == kernels::kMma  ? nvidia_tile(config, many_rows)
                                            : amd_tile(config, many_rows);

  // A short sequence needs no more than covers it.
  if (!variant.generic()) {
    const bool owns_keys = variant.kernel == Kernel::kBackwardKey;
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

bool tile_fits(const Variant& variant) {
  if (!is_tiled(variant.kernel)) return variant.tile == Tile{};
  const Config config = config_of(variant);
  return std::ranges::all_of(kLetters,
                             [&](const auto& letter) {
                               const int value = variant.tile.*letter.second;
                               return value >= 1 && value <= 16;
                             }) &&
         (variant.signature.shared_bias || config.block_rows() == 1) &&
         config.waves % team_waves(config) == 0 && config.steps % fewest_steps(config) == 0 &&
         (config.stages >= 2 || !config.asynchronous()) &&
         config.threads() * config.blocks <= 2 * variant.target->max_threads &&
         config.threads() <= variant.target->max_threads &&
         config.shared_bytes() <= variant.target->max_shared_bytes;
}

std::vector<Tile> tile_candidates(const Variant& variant) {
  std::vector<Tile> tiles = {variant.tile};
  if (!is_tiled(variant.kernel)) return tiles;
  const auto consider = [&](const Tile& t) {
    Variant candidate = variant;
    candidate.tile = t;
    // wgmma's operands cannot be spilled, and with more threads they have too few registers.
    const Config config = config_of(candidate);
    if (config.layer == kernels::kHopper && config.threads() * config.blocks > 1024) return;
    if (tile_fits(candidate) && std::ranges::find(tiles, t) == tiles.end()) tiles.push_back(t);
  };
  // Each candidate changes one size, alone or with the blocks that then fit.
  for (const auto& [letter, field] : kLetters) {
    const int value = variant.tile.*field;
    const bool halves = letter != 's' && letter != 'b';
    Tile fewer = variant.tile, more = variant.tile;
    fewer.*field = halves ? value / 2 : value - 1;
    more.*field = halves ? value * 2 : value + 1;
    consider(fewer);
    consider(more);
    if (!halves) continue;
    fewer.blocks *= 2;
    more.blocks /= 2;
    consider(fewer);
    consider(more);
  }
  return tiles;
}

std::string to_string(const Tile& tile) {
  std::string text;
  for (const auto& [letter, field] : kLetters) text += fmt::format("{}{:d}", letter, tile.*field);
  return text;
}

Tile parse_tile(std::string_view text) {
  Tile tile;
  size_t at = 0;
  for (const auto& [letter, field] : kLetters) {
    if (at == text.size() || text[at++] != letter) break;
    for (; at < text.size() && std::isdigit(static_cast<unsigned char>(text[at])) != 0; ++at) {
      tile.*field = tile.*field * 10 + (text[at] - '0');
    }
  }
  if (to_string(tile) != text) {
    fail(ErrorCode::kInvalidArgument, "'{}' is not a tile, such as w4g1r2t2k2s3b2",
         text.substr(0, 60));
  }
  return tile;
}

}  // namespace attnjit::templates
