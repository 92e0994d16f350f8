// How far the search for one kernel's fastest tile has come. Jobs and `attnjit tune` share it
// through the cache; see docs/internals/tuning.md.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "templates/variant.hpp"

namespace attnjit::runtime {

// Times on calls of one size say little about calls that are this many times as large, or as small.
// A call's size is the number of elements in its largest output.
constexpr int64_t kSizeFactor = 4;

// It climbs: the candidates are those of the best tile so far, less the ones that have lost.
// `untuned` is always the variant as a plan gives it, with the built-in tile.
struct Search {
  templates::Tile best;
  int64_t size = 0;    // of the calls that are timed; 0 if the search has not begun
  double speedup = 1;  // of `best` over the tile that the search began with
  bool finished = false;
  std::vector<templates::Tile> beaten;
  std::vector<templates::Tile>
      rivals;  // still to try, whether or not they are candidates of `best`

  bool operator==(const Search&) const = default;

  // The most promising first.
  std::vector<templates::Tile> candidates(const templates::Variant& untuned) const;

  bool has_beaten(const templates::Tile& tile) const;
  void reject(const templates::Tile& tile);
  void promote(const templates::Tile& tile, double its_speedup);

  // A new search from the same tile, against which the built-in one gets another chance.
  Search again(const templates::Variant& untuned, int64_t new_size) const;

  // Takes in what another process has found. Where the two disagree, `stored` prevails.
  void merge(const Search& stored);
};

std::string to_string(const Search& search, const templates::Variant& untuned);

// Gives nothing if the text names no tile of this kernel. Of a search on another version of the
// kernel's source, only the best tile is kept.
std::optional<Search> parse_search(std::string_view text, const templates::Variant& untuned);

// The text's first line, which is all that a reader needs to use the result.
std::string best_line(const Search& search, const templates::Variant& untuned);
std::optional<templates::Tile> parse_best(std::string_view text, const templates::Variant& untuned);

}  // namespace attnjit::runtime
