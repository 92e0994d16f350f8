#include "gpu/tuner.hpp"

#include <algorithm>

#include "support/error.hpp"

namespace attnjit::gpu {
namespace {

using runtime::Timing;
using templates::Tile;
using templates::Variant;

// Checks and times all the launches of `planned`, with `candidate` in its place.
Timing measure(DeviceExecutor& executor, harness::Trial& trial, int pass, const Variant& planned,
               const Variant& candidate, double budget) {
  try {
    executor.kernels().at(candidate);
  } catch (const Error& error) {
    return {.note = error.what()};
  }
  Timing timing;
  // The registers are only shown, so a tile can do without them.
  suppress<Error>([&] { timing.info = executor.kernels().info(candidate); });
  std::vector<Variant> launches;
  std::ranges::replace_copy(trial.plan(pass).variants(), std::back_inserter(launches), planned,
                            candidate);
  harness::Result result;
  trial.check(pass, launches, result);
  if (!result.passed()) return {.note = "WRONG: " + result.failures.back(), .wrong = true};
  const auto enqueue = [&] {
    for (size_t i = 0; i < launches.size(); ++i) {
      if (launches[i] == candidate) trial.launch(pass, {&candidate, 1}, i);
    }
  };
  timing.ms = executor.time(enqueue, budget);
  return timing;
}

}  // namespace

Tuner::Tuner(Options options, const templates::Target& target, std::span<const harness::Case> cases)
    : options_(std::move(options)) {
  for (const harness::Case& c : cases) {
    for (const Variant& variant : variants_needed(target, c, harness::Lengths::kExact)) {
      variants_.push_back(variant);
      if (std::vector<Tile> tiles = tiles_for(variant); !tiles.empty())
        tasks_.insert({variant, {&c, std::move(tiles)}});  // in the first call that has it
    }
  }
  for (const auto& [variant, task] : tasks_) {
    Variant candidate = variant;
    for (const Tile& tile : task.tiles) {
      candidate.tile = tile;
      if (tile_fits(candidate)) variants_.push_back(candidate);
    }
  }
  for (const std::string& text : options_.tiles) {
    const auto reads = [&](const Variant& variant) {
      return variant.tile != Tile{} && parse_tile(*variant.tile.space, text);
    };
    const auto example = std::ranges::find_if(variants_, templates::tile_fits);
    if (example == variants_.end() || std::ranges::any_of(variants_, reads)) continue;
    fail(ErrorCode::kInvalidArgument, "'{}' is not a tile of these calls' kernels, such as {}",
         text.substr(0, 60), to_string(example->tile));
  }
}

std::vector<Tile> Tuner::tiles_for(const Variant& variant) const {
  const bool asked =
      options_.roles.empty() || std::ranges::count(options_.roles, variant.role()) != 0;
  if (!asked || variant.tile == Tile{}) return {};
  if (options_.tiles.empty()) return tile_candidates(variant);
  std::vector<Tile> tiles;
  for (const std::string& text : options_.tiles) {
    if (const auto tile = parse_tile(*variant.tile.space, text)) tiles.push_back(*tile);
  }
  return tiles;
}

std::vector<runtime::Tuning> Tuner::tune(DeviceExecutor& executor, const harness::Case& c) const {
  const auto is_here = [&](const auto& entry) { return entry.second.on == &c; };
  if (std::ranges::none_of(tasks_, is_here)) return {};
  harness::Trial trial(executor, c, /*guards=*/true);
  std::vector<runtime::Tuning> all;
  for (int pass = 0; pass < c.passes(); ++pass) {
    // The built-in tiles set the bits to match, and leave sound outputs for what follows.
    const auto restore = [&] {
      harness::Result result;
      trial.check(pass, trial.plan(pass).variants(), result);
      if (result.passed()) return;
      fail(ErrorCode::kDevice, "{} ({}) is wrong before any tuning: {}; run attnjit selftest",
           c.name, c.description, result.failures.front());
    };
    restore();
    for (const Variant& planned : trial.plan(pass).distinct_variants()) {
      const auto task = tasks_.find(planned);
      if (task == tasks_.end() || !is_here(*task)) continue;
      runtime::Tuning tuning = runtime::tune(planned, task->second.tiles, [&](const Variant& v) {
        return measure(executor, trial, pass, planned, v, options_.milliseconds);
      });
      if (!tuning.timings.front().ms) continue;
      all.push_back(std::move(tuning));
      restore();
    }
  }
  return all;
}

}  // namespace attnjit::gpu
