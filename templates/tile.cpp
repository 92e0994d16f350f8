#include "templates/tile.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <bitset>
#include <charconv>

#include "templates/operation.hpp"

namespace attnjit::templates {
namespace {

constexpr int kLargestUnlisted = 20;

bool may_have(const TileParameter& parameter, int32_t value) {
  if (parameter.optional && value == 0) return true;
  if (parameter.values.size() == 0) return value >= 1 && value <= kLargestUnlisted;
  return std::ranges::count(parameter.values, value) != 0;
}

// A parameter with no list keeps its value.
std::vector<Tile> all_combinations(const Variant& variant) {
  std::vector<Tile> tiles = {variant.tile};
  for (size_t i = 0; const TileParameter& parameter : variant.tile.space->parameters) {
    std::vector<Tile> more;
    for (Tile tile : tiles) {
      for (const int32_t value : parameter.values) {
        tile.values[i] = value;
        more.push_back(tile);
      }
    }
    if (!more.empty()) tiles = std::move(more);
    ++i;
  }
  return tiles;
}

}  // namespace

bool tile_fits(const Variant& variant) {
  const TuningSpace* space = variant.tile.space;
  if (space == nullptr) return false;
  for (size_t i = 0; i < space->parameters.size(); ++i) {
    if (!may_have(space->parameters[i], variant.tile.values[i])) return false;
  }
  if (space->fits != nullptr && !space->fits(variant)) return false;
  const Resources block = variant.spec().resources(variant);
  return block.threads <= kMaxThreads && block.shared_bytes <= variant.target->max_shared_bytes &&
         block.threads * block.blocks <= 2 * kMaxThreads;
}

std::vector<Tile> tile_candidates(const Variant& variant) {
  std::vector<Tile> tiles = {variant.tile};
  if (variant.tile == Tile{}) return tiles;
  const auto list = variant.tile.space->candidates;
  Variant candidate = variant;
  for (const Tile& tile : (list != nullptr ? list : all_combinations)(variant)) {
    candidate.tile = tile;
    if (tile_fits(candidate) && std::ranges::count(tiles, tile) == 0) tiles.push_back(tile);
  }
  return tiles;
}

std::string to_string(const Tile& tile) {
  if (tile.space == nullptr) return "none";
  std::string text;
  for (size_t i = 0; const TileParameter& parameter : tile.space->parameters) {
    const int32_t value = tile.values[i++];
    if (value != 0 || !parameter.optional) text += fmt::format("{}{}", parameter.letter, value);
  }
  return text;
}

std::optional<Tile> parse_tile(const TuningSpace& space, std::string_view text) {
  Tile tile{&space};
  std::bitset<std::tuple_size_v<decltype(tile.values)>> given;
  while (!text.empty()) {
    const char letter = text.front();
    uint16_t value = 0;
    const auto [end, error] = std::from_chars(text.data() + 1, text.data() + text.size(), value);
    if (letter < 'a' || letter > 'z' || error != std::errc()) return std::nullopt;
    text.remove_prefix(end - text.data());
    const size_t i = std::ranges::find(space.parameters, letter, &TileParameter::letter) -
                     space.parameters.begin();
    if (i == space.parameters.size()) {
      if (value != 1) return std::nullopt;
      continue;
    }
    if (given[i]) return std::nullopt;
    given.set(i);
    tile.values[i] = value;
  }
  for (size_t i = 0; i < space.parameters.size(); ++i) {
    if (!given[i] && !space.parameters[i].optional) return std::nullopt;
  }
  return tile;
}

}  // namespace attnjit::templates
