#include "runtime/requests.hpp"

#include <atomic>
#include <unordered_set>

#include "runtime/usage.hpp"
#include "support/error.hpp"
#include "support/log.hpp"
#include "templates/source.hpp"

namespace attnjit::runtime {
namespace {

constexpr std::string_view kTileLabel = "tuned tile";

// The inputs of the key, as the explanation of a miss names them.
std::vector<cache::Part> parts_of(const templates::Variant& variant) {
  cache::Hasher digest;
  digest.add(templates::template_text(variant)).add(templates::kKernelAbiVersion);
  for (const std::string& option : templates::compile_options(*variant.target)) digest.add(option);

  std::vector<cache::Part> parts = {{"kernel", fmt::format("attnjit_{}", variant.role())}};
  for (auto& [label, value] : describe(variant.signature))
    parts.push_back({std::string(label), value});
  parts.push_back({"tile", to_string(variant.tile)});
  parts.push_back({"template", digest.finish().hex().substr(0, 8)});
  return parts;
}

// What a tuned tile is stored under. No source is in it, so the tile outlives an upgrade.
jit::Request tuning_of(const templates::Variant& variant, const std::string& borrowed_version) {
  return {.target = std::string(variant.target->name),
          .source = fmt::format("{} {}", variant.role(), to_string(variant.signature)),
          .borrowed_version = borrowed_version,
          .name = templates::kernel_name(variant)};
}

}  // namespace

jit::Request request_for(const templates::Variant& variant, const std::string& borrowed_version) {
  return {.target = std::string(variant.target->name),
          .arch = std::string(variant.target->compiler_arch),
          .source = templates::source(variant),
          .options = templates::compile_options(*variant.target),
          .abi_version = templates::kKernelAbiVersion,
          .borrowed_version = borrowed_version,
          .name = templates::kernel_name(variant),
          .parts = [variant] { return parts_of(variant); }};
}

Resolved resolve(jit::Jit& jit, const templates::Variant& untuned,
                 const std::string& borrowed_version) {
  const jit::Request tuning = tuning_of(untuned, borrowed_version);
  const bool tunable = untuned.tile != templates::Tile{};
  const auto text = tunable ? jit.find_value(tuning, kTileLabel) : std::nullopt;
  if (!text) return {untuned, request_for(untuned, borrowed_version)};
  // The value may come from anyone's bundle, and a tile that does not fit would not launch.
  if (const auto tile = parse_tile(*untuned.tile.space, *text)) {
    templates::Variant tuned = untuned;
    tuned.tile = *tile;
    if (tuned == untuned || templates::tile_fits(tuned)) {
      note_use_of_value(tuning, kTileLabel);
      return {tuned, request_for(tuned, borrowed_version)};
    }
  }
  static std::atomic<bool> warned;
  log(warned.exchange(true) ? LogLevel::kInfo : LogLevel::kWarn,
      "ignoring the tuned tile of {}, which it cannot run", tuning.name);
  return {untuned, request_for(untuned, borrowed_version)};
}

std::string version_to_borrow(jit::Jit& jit, std::span<const templates::Variant> launches) {
  const std::unordered_set<templates::Variant, templates::VariantHash> variants(launches.begin(),
                                                                                launches.end());
  std::string best;
  std::pair<size_t, size_t> most;  // variants that are served, and that are served exactly
  for (const std::string& version :
       jit.borrowable_versions(jit::platform_of(launches[0].target->name))) {
    std::pair<size_t, size_t> found;
    for (const templates::Variant& variant : variants) {
      const bool exact = jit.is_cached(resolve(jit, variant, version).request);
      found.first += exact || jit.is_cached(resolve(jit, generic_of(variant), version).request);
      found.second += exact;
    }
    if (best.empty() || found > most) std::tie(best, most) = std::pair(version, found);
    if (most.second == variants.size()) break;
  }
  return best;
}

void store_tuned_tile(jit::Jit& jit, const templates::Variant& untuned,
                      const templates::Tile& tile) {
  const jit::Request tuning = tuning_of(untuned, {});
  jit.put_value(tuning, kTileLabel, to_string(tile));
  note_use_of_value(tuning, kTileLabel);
}

}  // namespace attnjit::runtime
