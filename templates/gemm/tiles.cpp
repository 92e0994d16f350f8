// How a product's blocks divide their work.
#include <algorithm>
#include <limits>
#include <tuple>

#include "templates/gemm/variants.hpp"

namespace attnjit::templates::gemm {
namespace {

using kernels::ceil_div;
using kernels::gemm::Config;

// The tiles that a plan chooses from, less those that its kernel cannot take. Each is one more
// kernel to compile and to carry, so there are few. Stages and blocks follow from the target.
constexpr Tiling kHopperTiles[] = {{128, 192, 4, 1, 2}, {128, 160, 4, 1, 2}, {128, 128, 4, 1, 2},
                                   {64, 192, 4, 1, 2},  {192, 96, 12, 1, 1}, {128, 192, 8, 1, 1},
                                   {128, 128, 8, 1, 1}, {128, 96, 8, 1, 1},  {64, 160, 4, 1, 1},
                                   {64, 128, 4, 1, 1},  {64, 96, 4, 1, 1},   {64, 64, 4, 1, 1}};

// Nobody has timed these. A wave of 64 holds 64 x 64 sums at most, and one of 32 half as many.
constexpr Tiling kWideWaveTiles[] = {{128, 128, 2, 2, 1},
                                     {128, 96, 4, 1, 1},
                                     {128, 64, 4, 1, 1},
                                     {64, 96, 2, 1, 1},
                                     {64, 64, 2, 1, 1}};
constexpr Tiling kNarrowWaveTiles[] = {{128, 128, 4, 2, 1}, {64, 96, 4, 1, 1}, {64, 64, 4, 1, 1}};

std::span<const Tiling> usual_tiles(const kernels::Arch& arch) {
  if (arch.warpgroup_waves > 1) return kHopperTiles;
  if (arch.wave_size == 64) return kWideWaveTiles;
  return kNarrowWaveTiles;
}

// Two stages on AMD, where one is read while registers fetch the other. NVIDIA's copies need more.
Tiling completed(Tiling tile, const Target& target) {
  const kernels::Arch& arch = target.family.arch;
  const bool hopper = arch.warpgroup_waves > 1;
  if (tile.line == 0) tile.line = arch.async_copies || target.max_shared_bytes > 1 << 16 ? 64 : 32;
  const int stage_bytes = (tile.rows + tile.columns) * tile.line * 2;
  const int room = target.max_shared_bytes - (hopper ? 256 : 0);
  tile.stages = hopper ? std::min(room / stage_bytes, 8) : arch.async_copies ? 3 : 2;
  tile.blocks = hopper ? 1 : std::clamp(room / (tile.stages * stage_bytes), 1, 2);
  return tile;
}

bool reads_matrices(const Variant& variant) {
  const int steps = variant.signature.as<ProductKind>().steps;
  return (steps & (ProductKind::kGate | ProductKind::kResidual)) != 0;
}

bool fits(const Variant& variant) {
  const auto kind = variant.signature.as<ProductKind>();
  const Config c = config_of(variant);
  const Tiling& t = c.tile;
  if (c.arch.async_copies && (t.as_launched | t.stages_ahead | t.hints) != 0) return false;
  if (t.rows % (t.row_waves * c.arch.mma_m) != 0 ||
      t.columns % (t.column_waves * kGroup * kind.factors) != 0) {
    return false;
  }
  // NVIDIA's transposed lines hold 64 positions.
  if (c.arch.async_copies &&
      (t.line != 64 || t.stages < 2 || (c.a_transposed && t.rows % 64 != 0) ||
       (c.b_transposed && (c.hopper() ? c.wave_columns() : t.columns) % 64 != 0))) {
    return false;
  }
  const int sums = c.wave_tiles() * c.wave_columns() / 2;  // in a lane
  if (!c.hopper()) return t.teams == 1 && sums <= 128 && (c.arch.async_copies || t.stages <= 2);

  // An epilogue that reads matrices needs registers for them.
  const bool reads = reads_matrices(variant) || kind.out_type == DType::kNone;
  const bool has_all_registers = c.multiplying_waves() <= 8 && t.blocks == 1;
  return t.row_waves % 4 == 0 && c.multiplying_waves() * t.blocks <= 16 &&
         sums * (2 * c.terms - 1) <= (has_all_registers ? 192
                                      : c.terms == 1    ? 64
                                                        : 0) &&
         (!reads || sums <= 128);
}

std::vector<Tile> neighbours(const Variant& variant) {
  const Target& target = *variant.target;
  std::vector<Tile> tiles;
  const auto add = [&](const Tiling& tile) {
    tiles.push_back(Tile::of(kTilings, completed(tile, target)));
  };
  for (const Tiling& tile : usual_tiles(target.family.arch)) add(tile);
  const auto own = variant.tile.as<Tiling>();
  add({own.rows, own.columns, own.row_waves, own.column_waves, own.teams, 96 - own.line});
  add({own.rows, own.columns, own.row_waves, 3 - own.column_waves, own.teams});
  add({own.rows * 2, own.columns, own.row_waves * 2, own.column_waves, own.teams});
  for (const int more : {-kGroup, kGroup, own.columns})
    add({own.rows, own.columns + more, own.row_waves, own.column_waves, own.teams});
  return tiles;
}

// Nobody has timed these. A stage's products are shorter than a load from memory, so first come the
// tiles that have more loads under way, then those that load less.
std::vector<Tile> amd_candidates(const Variant& variant) {
  const Target& target = *variant.target;
  const auto own = variant.tile.as<Tiling>();
  Changes<Tiling> list{variant.tile};
  const auto add_shape = [&](int rows, int columns, int row_waves, int column_waves, int line) {
    Tiling t = own;
    std::tie(t.rows, t.columns, t.row_waves, t.column_waves, t.line) =
        std::tie(rows, columns, row_waves, column_waves, line);
    list.tiles.push_back(Tile::of(kTilings, completed(t, target)));
  };
  list.add({{&Tiling::stages_ahead, 2 - own.stages_ahead}});
  if ((own.blocks + 1) * config_of(variant).shared_bytes() <= target.max_shared_bytes)
    list.add({{&Tiling::blocks, own.blocks + 1}});
  add_shape(own.rows, own.columns, own.row_waves, own.column_waves, 96 - own.line);
  add_shape(own.rows * 2, own.columns, own.row_waves * 2, own.column_waves, own.line);
  if (target.family.arch.matrix_cores) {
    list.add({{&Tiling::hints, own.hints ^ kernels::kReadAhead}});
    list.add({{&Tiling::hints, own.hints ^ kernels::kRaisePriority}});
  }
  for (const Tiling& t : usual_tiles(target.family.arch))
    add_shape(t.rows, t.columns, t.row_waves, t.column_waves, own.line);
  if (chiplets_of(target, 0) > 1) list.add({{&Tiling::as_launched, 1 - own.as_launched}});
  add_shape(own.rows, own.columns, own.row_waves, 3 - own.column_waves, own.line);
  return list.tiles;
}

std::vector<Tile> candidates(const Variant& variant) {
  return (variant.target->vendor == Vendor::kAmd ? amd_candidates : neighbours)(variant);
}

// In cycles, roughly, as fitted to an H200. A stage takes as long as its products or its copies,
// and an epilogue shows unless another team works meanwhile.
double estimate(const Variant& variant, const Work& work) {
  const Config c = config_of(variant);
  const Tiling& t = c.tile;
  const double tiles = static_cast<double>(work.matrices) * ceil_div<int64_t>(work.rows, t.rows) *
                       ceil_div<int64_t>(work.columns, t.columns);
  const double rounds = std::ceil(tiles / work.compute_units), area = t.rows * t.columns;
  const double copies = (t.rows + t.columns) * (c.hopper() ? 1.7 : 2.6);
  const double stage = 60 + std::max(area / 32 * (c.terms == 2 ? 1.5 : 1), copies);
  const double loop = stage * std::ceil(static_cast<double>(work.depth) / 64);
  const double epilogue = 400 + area / c.team_waves() * (reads_matrices(variant) ? 1.2 : 0.3);
  if (t.teams == 1) return rounds * (loop + epilogue);
  return rounds * std::max(loop, (loop + epilogue) / 2) + epilogue;
}

bool is_worth_a_kernel(const ProductKind& kind, const Tiling& tile) {
  if (kind.out_type == DType::kNone) return tile.rows == 64 && tile.columns <= 96;
  if (kind.terms == 2) return tile.teams == 1;
  // With a bias come many kinds of product, and but for q, k and v none takes much of a job's time.
  if ((kind.steps & (ProductKind::kBias | ProductKind::kSaturate)) == ProductKind::kBias)
    return tile.rows == tile.columns;
  return kind.steps == 0 || (tile.columns != 160 && tile.rows != 192);
}

template <typename Visit>
void for_each_usual_variant(Variant variant, Visit visit) {
  auto kind = variant.signature.as<ProductKind>();
  kind.size_class = 0;
  for (const Tiling& tile : usual_tiles(variant.target->family.arch)) {
    ++kind.size_class;
    variant.signature = Signature::of(kProducts, kind);
    if (!is_worth_a_kernel(kind, tile)) continue;
    variant.tile = Tile::of(kTilings, completed(tile, *variant.target));
    if (tile_fits(variant)) visit(variant);
  }
}

const TileParameter kParameters[] = {{'m', "rows", {32, 64, 128, 192, 256}},
                                     {'n', "columns", {32, 64, 96, 128, 160, 192, 224, 256}},
                                     {'w', "waves down the rows", {1, 2, 4, 8, 12, 16}},
                                     {'c', "waves across the columns", {1, 2, 4}},
                                     {'t', "teams", {1, 2}},
                                     {'k', "depth of a stage", {32, 64}},
                                     {'s', "stages"},
                                     {'b', "blocks on a compute unit", {1, 2, 3, 4}},
                                     {'o', "blocks in the order of their launch", {1}, true},
                                     kAheadParameter,
                                     kHintsParameter};

}  // namespace

const TuningSpace kTilings = {kParameters, fits, candidates};

Config config_of(const Variant& variant) {
  const auto kind = variant.signature.as<ProductKind>();
  return {.arch = variant.target->family.arch,
          .type = static_cast<int>(kind.type),
          .terms = kind.terms,
          .a_transposed = kind.a_transposed != 0,
          .b_transposed = kind.b_transposed != 0,
          .out_type = static_cast<int>(kind.out_type),
          .aligned = kind.out_type != DType::kNone,
          // The kernel that adds up splits has no tile, and names none of it.
          .tile = variant.kernel == kProduct ? variant.tile.as<Tiling>() : Tiling{64, 96, 1, 1, 1}};
}

Variant product_variant(const Target& target, const ProductKind& kind, const Work& work) {
  Variant best = {&target, Signature::of(kProducts, kind), {}, kProduct};
  double least = std::numeric_limits<double>::infinity();
  for_each_usual_variant(best, [&](const Variant& variant) {
    const double cycles = estimate(variant, work);
    if (cycles >= least) return;
    least = cycles;
    best = variant;
  });
  return best;
}

std::vector<Variant> with_every_tile(std::vector<Variant> variants) {
  for (const Variant& given : std::vector(variants)) {
    if (given.signature.operation != &kProducts || given.kernel != kProduct) continue;
    for_each_usual_variant(given, [&](const Variant& variant) {
      if (std::ranges::count(variants, variant) == 0) variants.push_back(variant);
    });
  }
  return variants;
}

}  // namespace attnjit::templates::gemm
