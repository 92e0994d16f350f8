#include "gpu/tuner.hpp"

#include <algorithm>

namespace attnjit::gpu {
namespace {

using templates::Variant;

// A tile must beat the built-in one by this factor, so that noise replaces nothing.
constexpr double kMargin = 1.02;

// The variant with each tile to try, its own first. Empty if it is not to be tuned.
std::vector<Variant> candidates_for(const Tuner& tuner, const Variant& variant) {
  if (tuner.roles.empty() ? variant.generic() : !std::ranges::count(tuner.roles, variant.role()))
    return {};
  std::vector<Variant> candidates{variant};
  for (const templates::Tile& tile : tuner.tiles.empty() ? tile_candidates(variant) : tuner.tiles) {
    Variant candidate = variant;
    candidate.tile = tile;
    if (std::ranges::count(candidates, candidate) == 0) candidates.push_back(candidate);
  }
  return candidates;
}

Timing measure(DeviceExecutor& executor, harness::Trial& trial, int pass, size_t slot,
               const Variant& candidate, double budget) {
  if (!tile_fits(candidate)) return {.tile = candidate.tile, .note = "does not fit"};
  Timing timing{candidate.tile};
  try {
    timing.info = executor.kernels().info(candidate);
  } catch (const Error& error) {
    return {.tile = candidate.tile, .note = error.what()};
  }
  templates::Plan plan = trial.plan(pass);
  plan.launches[slot] = candidate;
  harness::Result result;
  trial.check(pass, plan.variants(), result);
  if (!result.passed())
    return {.tile = candidate.tile, .note = "WRONG: " + result.failures.back(), .wrong = true};
  timing.ms = executor.time([&] { trial.launch(pass, {&candidate, 1}, slot); }, budget);
  return timing;
}

}  // namespace

std::vector<Variant> Tuner::variants(const templates::Target& target,
                                     const harness::Case& c) const {
  std::vector<Variant> all;
  for (const Variant& variant : variants_needed(target, c, harness::Lengths::kExact)) {
    all.push_back(variant);
    std::ranges::copy_if(candidates_for(*this, variant), std::back_inserter(all),
                         templates::tile_fits);
  }
  return all;
}

std::vector<Tuning> Tuner::tune(DeviceExecutor& executor, const harness::Case& c) const {
  harness::Trial trial(executor, c, /*guards=*/true);
  std::vector<Tuning> all;
  for (int pass = 0; pass < c.passes(); ++pass) {
    const std::span<const Variant> planned = trial.plan(pass).variants();
    // The built-in tiles set the bits to match, and leave sound outputs for what follows.
    const auto restore = [&] {
      harness::Result result;
      trial.check(pass, planned, result);
      if (result.passed()) return;
      fail(ErrorCode::kDevice, "{} ({}) is wrong before any tuning: {}; run attnjit selftest",
           c.name, c.description, result.failures.front());
    };
    restore();
    for (size_t slot = 0; slot < planned.size(); ++slot) {
      Tuning tuning{planned[slot]};
      double fastest = 0;
      for (const Variant& candidate : candidates_for(*this, planned[slot])) {
        const Timing timing = measure(executor, trial, pass, slot, candidate, milliseconds);
        if (timing.ms && (tuning.timings.empty() || *timing.ms < fastest)) {
          tuning.best = tuning.timings.size();
          fastest = tuning.best == 0 ? *timing.ms / kMargin : *timing.ms;
        }
        tuning.timings.push_back(timing);
      }
      if (tuning.timings.empty() || !tuning.timings.front().ms) continue;
      all.push_back(std::move(tuning));
      restore();
    }
  }
  return all;
}

}  // namespace attnjit::gpu
