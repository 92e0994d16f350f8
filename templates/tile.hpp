#pragma once

#include <array>
#include <cstdint>
#include <cstring>
#include <initializer_list>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace attnjit::templates {

struct Variant;
struct TuningSpace;

// How a block divides its work: a point in its kernel's tuning space. It never changes a result's
// bits. A kernel with nothing to tune has `Tile{}`.
struct Tile {
  const TuningSpace* space = nullptr;
  std::array<int32_t, 12> values{};

  bool operator==(const Tile&) const = default;

  // From and to the kernel's own struct, which has an int for each of the space's parameters.
  template <typename Sizes>
  static Tile of(const TuningSpace& space, const Sizes& sizes) {
    static_assert(sizeof sizes <= sizeof values && std::has_unique_object_representations_v<Sizes>);
    Tile tile{&space};
    std::memcpy(tile.values.data(), &sizes, sizeof sizes);
    return tile;
  }
  template <typename Sizes>
  Sizes as() const {
    Sizes sizes;
    std::memcpy(static_cast<void*>(&sizes), values.data(), sizeof sizes);
    return sizes;
  }
};

struct TileParameter {
  char letter;  // in a tile's text
  std::string_view name;
  std::initializer_list<int32_t> values;  // that it may have; with none listed, from 1 to 20
  bool optional = false;                  // it may also be 0, which a tile's text leaves out
};

// A kernel's Source takes the values of these, on AMD only.
inline constexpr TileParameter kAheadParameter = {'p', "stages fetched ahead", {2}, true};
inline constexpr TileParameter kHintsParameter = {'h', "scheduling hints", {1, 2, 3}, true};

struct TuningSpace {
  std::span<const TileParameter> parameters;

  // Whether the kernel can run with the variant's tile, if the target has the threads and the
  // shared memory. May be null.
  bool (*fits)(const Variant&);

  // The tiles to try beside the variant's own, the most promising first. If null, every combination
  // of the listed values.
  std::vector<Tile> (*candidates)(const Variant&);
};

// Lists candidates, each as the sizes in which it differs from one tile.
template <typename Sizes>
struct Changes {
  Tile own;
  std::vector<Tile> tiles;

  void add(std::initializer_list<std::pair<int Sizes::*, int>> changes) {
    auto sizes = own.as<Sizes>();
    for (const auto& [size, value] : changes) sizes.*size = value;
    tiles.push_back(Tile::of(*own.space, sizes));
  }
};

// The tiles worth timing for a variant, its own first. All fit the target.
std::vector<Tile> tile_candidates(const Variant& variant);

// Whether the variant's tile is one that its kernel and target can run.
bool tile_fits(const Variant& variant);

// Each parameter's letter and value: "w4g2r2t2k2s3b1".
std::string to_string(const Tile& tile);

// Its inverse. The text may also give a 1 for parameters that the space lacks, as stored tiles do.
std::optional<Tile> parse_tile(const TuningSpace& space, std::string_view text);

}  // namespace attnjit::templates
