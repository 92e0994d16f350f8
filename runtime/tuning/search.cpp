#include "runtime/tuning/search.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <sstream>

#include "cache/key.hpp"
#include "templates/source.hpp"

namespace attnjit::runtime {
namespace {

using templates::Tile;
using templates::Variant;

// A search ends when so many tiles have lost, whatever is left.
constexpr size_t kMostBeaten = 64;

// Sizes are multiplied by kSizeFactor.
constexpr int64_t kLargestSize = int64_t{1} << 56;

// Stands for the reader's own built-in tile, which may differ by length and by release.
constexpr std::string_view kBuiltIn = "built-in";

void add_once(std::vector<Tile>& tiles, const Tile& tile) {
  if (std::ranges::count(tiles, tile) == 0) tiles.push_back(tile);
}

// Whether `other` differs from `best` in all the ways that `candidate` does.
bool has_changes_of(const Tile& other, const Tile& candidate, const Tile& best) {
  for (size_t i = 0; i < best.values.size(); ++i) {
    const int32_t value = candidate.values[i];
    if (value != best.values[i] && value != other.values[i]) return false;
  }
  return true;
}

std::string source_digest(const Variant& untuned) {
  return cache::hash(templates::template_text(untuned)).hex().substr(0, 16);
}

std::string line_of(std::string_view name, const std::vector<Tile>& tiles) {
  std::string line(name);
  for (const Tile& tile : tiles) line += " " + to_string(tile);
  return line + "\n";
}

void read_tiles(std::istream& words, const Variant& untuned, std::vector<Tile>& tiles) {
  for (std::string word; tiles.size() < 4 * kMostBeaten && words >> word;) {
    if (const auto tile = parse_tile(*untuned.tile.space, word)) add_once(tiles, *tile);
  }
}

}  // namespace

std::vector<Tile> Search::candidates(const Variant& untuned) const {
  if (finished || beaten.size() >= kMostBeaten) return {};
  Variant variant = untuned;
  variant.tile = best;
  std::vector<Tile> near = tile_candidates(variant);
  // A change that has lost on an earlier best tile is likely to lose again.
  std::ranges::stable_partition(near, [&](const Tile& tile) {
    return std::ranges::none_of(beaten,
                                [&](const Tile& lost) { return has_changes_of(lost, tile, best); });
  });
  std::vector<Tile> tiles = rivals;
  for (const Tile& tile : near) add_once(tiles, tile);
  std::erase_if(tiles, [&](const Tile& tile) {
    variant.tile = tile;
    return tile == best || has_beaten(tile) || !tile_fits(variant);
  });
  return tiles;
}

bool Search::has_beaten(const Tile& tile) const { return std::ranges::count(beaten, tile) != 0; }

void Search::reject(const Tile& tile) {
  add_once(beaten, tile);
  std::erase(rivals, tile);
}

void Search::promote(const Tile& tile, double its_speedup) {
  reject(std::exchange(best, tile));
  std::erase(beaten, best);
  std::erase(rivals, best);
  speedup *= its_speedup;
}

Search Search::again(const Variant& untuned, int64_t new_size) const {
  Search search{.best = best, .size = new_size};
  if (best != untuned.tile) search.rivals = {untuned.tile};
  return search;
}

void Search::merge(const Search& stored) {
  if (stored.size == 0 || stored.size * kSizeFactor < size) return;
  if (stored.size > size * kSizeFactor) {
    *this = stored;
    return;
  }
  size = stored.size;
  if (stored.best == best) {
    finished |= stored.finished;
  } else if (!has_beaten(stored.best) || stored.has_beaten(best)) {
    add_once(rivals, std::exchange(best, stored.best));
    speedup = stored.speedup;
    finished = stored.finished;
  }
  for (const Tile& tile : stored.beaten) add_once(beaten, tile);
  for (const Tile& tile : stored.rivals) add_once(rivals, tile);
  std::erase(beaten, best);
  std::erase_if(rivals, [&](const Tile& tile) { return tile == best || has_beaten(tile); });
}

std::string best_line(const Search& search, const Variant& untuned) {
  return (search.best == untuned.tile ? std::string(kBuiltIn) : to_string(search.best)) + "\n";
}

std::string to_string(const Search& search, const Variant& untuned) {
  return fmt::format("{}source {}\nsize {}\nspeedup {:.4f}\nfinished {:d}\n{}{}",
                     best_line(search, untuned), source_digest(untuned), search.size,
                     search.speedup, search.finished, line_of("beaten", search.beaten),
                     line_of("rivals", search.rivals));
}

std::optional<Tile> parse_best(std::string_view text, const Variant& untuned) {
  const std::string_view line = text.substr(0, text.find('\n'));
  return line == kBuiltIn ? untuned.tile : parse_tile(*untuned.tile.space, line);
}

std::optional<Search> parse_search(std::string_view text, const Variant& untuned) {
  const std::optional<Tile> best = parse_best(text, untuned);
  if (!best) return std::nullopt;
  Search search{.best = *best};
  std::string source;
  std::istringstream lines{std::string(text)};
  for (std::string line, name; std::getline(lines, line); name.clear()) {
    std::istringstream words(line);
    words.imbue(std::locale::classic());  // the host's may have a decimal comma
    words >> name;
    if (name == "source") words >> source;
    if (name == "size") words >> search.size;
    if (name == "speedup") words >> search.speedup;
    if (name == "finished") words >> search.finished;
    if (name == "beaten") read_tiles(words, untuned, search.beaten);
    if (name == "rivals") read_tiles(words, untuned, search.rivals);
  }
  if (source != source_digest(untuned) || search.size <= 0 || search.size > kLargestSize)
    return Search{.best = *best};
  search.speedup = std::max(1.0, search.speedup);
  std::erase(search.beaten, search.best);
  return search;
}

}  // namespace attnjit::runtime
