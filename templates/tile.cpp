// Tiles as text, and the ones worth timing.
#include <algorithm>
#include <charconv>

#include "support/error.hpp"
#include "templates/operation.hpp"

namespace attnjit::templates {
namespace {

constexpr std::pair<char, uint8_t Tile::*> kLetters[] = {
    {'w', &Tile::waves}, {'g', &Tile::row_groups}, {'r', &Tile::rows},  {'t', &Tile::tiles},
    {'k', &Tile::steps}, {'s', &Tile::stages},     {'b', &Tile::blocks}};
constexpr int kLargestSize = 20;

}  // namespace

bool tile_fits(const Variant& variant) {
  const Operation& operation = *variant.signature.operation;
  if (operation.takes_tile == nullptr || !operation.takes_tile(variant)) return false;
  for (const auto& [letter, field] : kLetters) {
    if (variant.tile.*field < 1 || variant.tile.*field > kLargestSize) return false;
  }
  const Target& target = *variant.target;
  const Resources block = operation.resources(variant);
  return block.threads <= kMaxThreads && block.shared_bytes <= target.max_shared_bytes &&
         block.threads * variant.tile.blocks <= 2 * kMaxThreads;
}

std::vector<Tile> tile_candidates(const Variant& variant) {
  std::vector<Tile> tiles = {variant.tile};
  if (variant.tile == Tile{}) return tiles;
  const auto consider = [&](const Tile& t) {
    Variant candidate = variant;
    candidate.tile = t;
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
  const char* at = text.begin();
  for (const auto& [letter, field] : kLetters) {
    if (at != text.end()) at = std::from_chars(at + 1, text.end(), tile.*field).ptr;
  }
  if (to_string(tile) != text) {
    fail(ErrorCode::kInvalidArgument, "'{}' is not a tile, such as w4g1r2t2k2s3b2",
         text.substr(0, 60));
  }
  return tile;
}

}  // namespace attnjit::templates
