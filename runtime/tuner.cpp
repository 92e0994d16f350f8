#include "runtime/tuner.hpp"

#include <algorithm>

namespace attnjit::runtime {

void Tuning::add(Timing timing) {
  constexpr double kMargin = 1.02;
  const std::optional<double> leading = timings.empty() ? std::nullopt : timings[best].ms;
  if (leading && timing.ms && *timing.ms < *leading / (best == 0 ? kMargin : 1))
    best = timings.size();
  timings.push_back(std::move(timing));
}

Tuning tune(const templates::Variant& variant, std::span<const templates::Tile> tiles,
            const std::function<Timing(const templates::Variant&)>& measure) {
  Tuning tuning{variant};
  const auto try_tile = [&](const templates::Tile& tile) {
    if (std::ranges::count(tuning.timings, tile, &Timing::tile) != 0) return;
    templates::Variant candidate = variant;
    candidate.tile = tile;
    Timing timing = tile_fits(candidate) ? measure(candidate) : Timing{.note = "does not fit"};
    timing.tile = tile;
    tuning.add(std::move(timing));
  };
  try_tile(variant.tile);
  std::ranges::for_each(tiles, try_tile);
  return tuning;
}

double median_time(const Device& device, void* stream, const std::function<void()>& enqueue,
                   double budget) {
  constexpr int kSamples = 5;
  const auto mean_of = [&](int repeats) {
    const auto enqueue_all = [&] {
      for (int i = 0; i < repeats; ++i) enqueue();
    };
    return device.time(stream, enqueue_all) / repeats;
  };
  enqueue();
  const double guess = std::max(mean_of(1), 1e-3);
  const auto repeats = static_cast<int>(std::clamp(budget / (kSamples + 1) / guess, 1.0, 1000.0));
  if (repeats > 1) mean_of(repeats);  // lets the clocks rise
  std::array<double, kSamples> samples;
  for (double& sample : samples) sample = mean_of(repeats);
  std::ranges::sort(samples);
  return samples[kSamples / 2];
}

}  // namespace attnjit::runtime
