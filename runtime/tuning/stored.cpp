#include "runtime/tuning/stored.hpp"

#include <atomic>
#include <bit>

#include "runtime/usage.hpp"
#include "support/log.hpp"
#include "templates/operation.hpp"
#include "templates/source.hpp"

namespace attnjit::runtime {
namespace {

using templates::Variant;

// A value's name in listings begins with its label.
constexpr std::string_view kSearchLabel = "tuning";
constexpr std::string_view kLatestLabel = "latest tile";
constexpr std::string_view kReleasedLabel = "tuned tile";

constexpr std::chrono::seconds kWaitForTurn{5};

// Releases up to 0.1.0 stored a tile for one length and for every model of a target.
jit::Request released_key(const Variant& untuned) {
  return {.target = std::string(untuned.target->name),
          .source = fmt::format("{} {}", untuned.role(), to_string(untuned.signature)),
          .name = templates::kernel_name(untuned)};
}

// The same for every length of the range, its name too.
jit::Request range_key(Variant untuned, const std::string& model) {
  for (const templates::Field& field : untuned.signature.operation->fields) {
    if (field.kind == templates::Field::kLength)
      untuned.signature[field] = end_of_range(untuned.signature[field]);
  }
  jit::Request key = released_key(untuned);
  key.name = key.name.substr(0, key.name.rfind("_" + to_string(untuned.tile)));
  if (model.empty()) return key;
  key.source += "\n" + model;
  key.parts = [model] { return std::vector<cache::Part>{{"gpu", model}}; };
  return key;
}

void note_use_of_search(const jit::Request& key) {
  note_use_of_value(key, kSearchLabel);
  note_use_of_value(key, kLatestLabel);
}

// A value may come from anyone's bundle, and a tile that does not fit would not launch.
std::optional<Variant> with_tile_of(std::string_view text, const Variant& untuned) {
  const std::optional<templates::Tile> tile = parse_best(text, untuned);
  if (!tile) return std::nullopt;
  Variant tuned = untuned;
  tuned.tile = *tile;
  return tuned == untuned || templates::tile_fits(tuned) ? std::optional(tuned) : std::nullopt;
}

Variant with_released_tile(jit::Jit& jit, const Variant& untuned, const std::string& version) {
  jit::Request key = released_key(untuned);
  key.borrowed_version = version;
  const std::optional<std::string> text = jit.find_value(key, kReleasedLabel);
  if (!text) return untuned;
  if (const std::optional<Variant> tuned = with_tile_of(*text, untuned)) {
    note_use_of_value(key, kReleasedLabel);
    return *tuned;
  }
  static std::atomic<bool> warned;
  log(warned.exchange(true) ? LogLevel::kInfo : LogLevel::kWarn,
      "ignoring the tuned tile of {}, which it cannot run", key.name);
  return untuned;
}

}  // namespace

int32_t end_of_range(int32_t length) {
  if (length <= 0) return length;
  const int64_t power = std::bit_ceil(static_cast<uint32_t>(length)), between = power / 4 * 3;
  return static_cast<int32_t>(length <= between ? between : std::min<int64_t>(power, INT32_MAX));
}

Variant with_tuned_tile(jit::Jit& jit, const Variant& untuned, const std::string& model,
                        const std::string& borrowed_version) {
  if (untuned.tile == templates::Tile{}) return untuned;
  jit::Request key = range_key(untuned, model);
  key.borrowed_version = borrowed_version;
  const auto text = jit.find_value(key, model.empty() ? kLatestLabel : kSearchLabel);
  if (!text) return with_released_tile(jit, untuned, borrowed_version);
  note_use_of_search(key);
  // It need not fit every length of its range, nor a later release.
  return with_tile_of(*text, untuned).value_or(untuned);
}

Search find_search(jit::Jit& jit, const Variant& untuned, const std::string& model) {
  const auto text = jit.find_value(range_key(untuned, model), kSearchLabel);
  if (!text) return {.best = with_released_tile(jit, untuned, {}).tile};
  std::optional<Search> search = parse_search(*text, untuned);
  if (search && (search->size != 0 || with_tile_of(*text, untuned))) return *std::move(search);
  return {.best = untuned.tile};
}

void store_search(jit::Jit& jit, const Variant& untuned, const std::string& model,
                  const Search& search) {
  const jit::Request key = range_key(untuned, model), any_model = range_key(untuned, {});
  note_use_of_search(key);
  jit.put_value(key, kSearchLabel, to_string(search, untuned));
  const std::string best = best_line(search, untuned);
  if (jit.find_value(any_model, kLatestLabel) != best) jit.put_value(any_model, kLatestLabel, best);
}

void share_search(jit::Jit& jit, const Variant& untuned, const std::string& model, Search& search) {
  const cache::KeyLock turn = jit.cache().lock(jit::content_digest(range_key(untuned, model)),
                                               kWaitForTurn, [&] { return jit.cancelled(); });
  const Search stored = find_search(jit, untuned, model);
  search.merge(stored);
  if (search != stored) store_search(jit, untuned, model, search);
}

}  // namespace attnjit::runtime
