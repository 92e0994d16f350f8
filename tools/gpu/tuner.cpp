#include "gpu/tuner.hpp"

#include <algorithm>
#include <array>
#include <cmath>

#include "runtime/tuning/stored.hpp"
#include "support/error.hpp"

namespace attnjit::gpu {
namespace {

using templates::Tile;
using templates::Variant;

// The fastest tile of a round must win by this factor in each of a few more turns. Nothing is
// decided if the incumbent's own times differ by the second factor.
constexpr double kMargin = 1.02, kNoisyFactor = 1.15;
constexpr int kTurns = 3, kAttempts = 3;

Variant with_tile(Variant variant, const Tile& tile) {
  variant.tile = tile;
  return variant;
}

std::vector<Tile> read_tiles(const Variant& variant, std::span<const std::string> texts) {
  std::vector<Tile> tiles;
  for (const std::string& text : texts) {
    if (const auto tile = parse_tile(*variant.tile.space, text)) tiles.push_back(*tile);
  }
  return tiles;
}

void require_tiles(std::span<const std::string> texts, std::span<const Variant> variants) {
  for (const std::string& text : texts) {
    const auto reads = [&](const Variant& variant) {
      return parse_tile(*variant.tile.space, text).has_value();
    };
    if (variants.empty() || std::ranges::any_of(variants, reads)) continue;
    fail(ErrorCode::kInvalidArgument, "'{}' is not a tile of these calls' kernels, such as {}",
         text.substr(0, 60), to_string(variants.front().tile));
  }
}

// See runtime::kSizeFactor.
int64_t size_of_call(const harness::Case& c, const templates::Plan& plan) {
  int64_t largest = 1;
  for (size_t role = 0; role < c.tensors.size(); ++role) {
    if (plan.outputs[role]) largest = std::max(largest, c.tensors[role].elements());
  }
  return largest;
}

// The built-in tiles set the bits to match, and leave sound outputs for what follows.
void run_built_in_tiles(harness::Trial& trial, const harness::Case& c, int pass) {
  harness::Result result;
  trial.check(pass, trial.plan(pass).variants(), result);
  if (result.passed()) return;
  fail(ErrorCode::kDevice, "{} ({}) is wrong before any tuning: {}; run attnjit selftest", c.name,
       c.description, result.failures.front());
}

}  // namespace

Tuner::Tuner(Options options, jit::Jit& jit, const runtime::Device& device,
             std::span<const harness::Case> cases)
    : options_(std::move(options)),
      jit_(jit),
      device_(device),
      kernels_(jit, Tiles::kAsGiven),
      executor_(device, kernels_) {
  std::vector<Variant> variants;
  for (const harness::Case& c : cases) add_tasks(c, variants);
  require_tiles(options_.tiles, variants);
  require_tiles(options_.first_tiles, variants);
  for (Task& task : tasks_) begin(task);
}

void Tuner::add_tasks(const harness::Case& c, std::vector<Variant>& all_variants) {
  for (int pass = 0; pass < c.passes(); ++pass) {
    const templates::Plan plan = dry_plan(device_.target(), c, pass);
    const int64_t size = size_of_call(c, plan);
    for (const Variant& variant : plan.distinct_variants()) {
      if (variant.tile == Tile{}) continue;
      all_variants.push_back(variant);
      if (!options_.roles.empty() && std::ranges::count(options_.roles, variant.role()) == 0)
        continue;
      if (!options_.tiles.empty() && read_tiles(variant, options_.tiles).empty()) continue;
      std::erase_if(tasks_, [&](const Task& task) {
        return task.tuning.variant == variant && task.tuning.search.size < size;
      });
      const auto has_it = [&](const Task& task) { return task.tuning.variant == variant; };
      if (std::ranges::none_of(tasks_, has_it))
        tasks_.push_back({&c, pass, {variant, {.best = variant.tile, .size = size}}});
    }
  }
}

void Tuner::begin(Task& task) {
  Tuning& tuning = task.tuning;
  runtime::Search& search = tuning.search;
  const auto fits = [&](const Tile& tile) { return tile_fits(with_tile(tuning.variant, tile)); };
  const std::vector<Tile> given = read_tiles(tuning.variant, options_.first_tiles);
  if (const auto first = std::ranges::find_if(given, fits); first != given.end()) {
    search.best = *first;
    if (options_.stores) store_search(jit_, tuning.variant, device_.model(), search);
  } else if (options_.resumes) {
    const int64_t size = search.size;
    search = runtime::find_search(jit_, tuning.variant, device_.model());
    if (size > search.size * runtime::kSizeFactor) search = search.again(tuning.variant, size);
    // A search on far larger calls is left to those.
    task.is_over =
        search.finished || size * runtime::kSizeFactor < search.size || !fits(search.best);
  }
}

std::vector<Tile> Tuner::next_tiles(const Task& task) const {
  const auto& [variant, search, timings, stored, too_noisy] = task.tuning;
  if (options_.tiles.empty()) return search.candidates(variant);
  std::vector<Tile> tiles;
  for (const Tile& tile : read_tiles(variant, options_.tiles)) {
    if (tile != search.best && !search.has_beaten(tile) && std::ranges::count(tiles, tile) == 0)
      tiles.push_back(tile);
  }
  return tiles;
}

std::vector<Tuning> Tuner::tune(const harness::Case& c) {
  std::vector<Task*> own;
  for (Task& task : tasks_) {
    if (task.on == &c && !task.is_over) own.push_back(&task);
  }
  std::optional<harness::Trial> trial;
  std::vector<Variant> needed = variants_needed(device_.target(), c, harness::Lengths::kExact);
  while (!std::ranges::all_of(own, &Task::is_over) && !jit_.cancelled()) {
    // A round of all the call's kernels is compiled at once, which keeps more cores busy.
    for (const Task* task : own) {
      if (task->is_over) continue;
      needed.push_back(with_tile(task->tuning.variant, task->tuning.search.best));
      for (const Tile& tile : next_tiles(*task)) {
        const Variant candidate = with_tile(task->tuning.variant, tile);
        if (tile_fits(candidate)) needed.push_back(candidate);
      }
    }
    options_.compile(kernels_, std::exchange(needed, {}));
    if (jit_.cancelled()) break;
    if (!trial) trial.emplace(executor_, c, /*guards=*/true);
    for (Task* task : own) {
      if (task->is_over || jit_.cancelled()) continue;
      for (int pass = 0; pass <= task->pass; ++pass) run_built_in_tiles(*trial, c, pass);
      run_round(*trial, *task, next_tiles(*task));
    }
  }
  std::vector<Tuning> all;
  for (const Task* task : own) {
    if (!task->tuning.timings.empty() && task->tuning.timings.front().ms)
      all.push_back(task->tuning);
  }
  return all;
}

void Tuner::run_round(harness::Trial& trial, Task& task, std::span<const Tile> tiles) {
  auto& [variant, search, timings, stored, too_noisy] = task.tuning;
  if (std::ranges::count(timings, search.best, &Timing::tile) == 0)
    timings.push_back(
        try_tile(trial, task, search.best, search.best == variant.tile ? 0 : HUGE_VAL));
  const Timing incumbent = *std::ranges::find(timings, search.best, &Timing::tile);
  task.is_over = !incumbent.ms;
  if (task.is_over) return;

  std::vector<Tile> tried;
  Timing leader = incumbent;
  for (const Tile& tile : tiles) {
    if (jit_.cancelled()) break;
    Timing timing = try_tile(trial, task, tile, *leader.ms);
    if (timing.ms && timing.info.scratch_bytes > incumbent.info.scratch_bytes) {
      timing.note = "spills";
    } else if (timing.ms && *timing.ms < *leader.ms) {
      leader = timing;
    }
    timings.push_back(std::move(timing));
    tried.push_back(tile);
  }

  const std::optional<double> speedup = confirm(trial, task, leader.tile);
  task.is_over = too_noisy = !speedup;
  if (!speedup) return;
  for (const Tile& tile : tried) search.reject(tile);
  if (*speedup >= kMargin) search.promote(leader.tile, *speedup);
  search.finished = search.candidates(variant).empty();
  store(task.tuning);
  task.is_over =
      search.finished || next_tiles(task).empty() || !tile_fits(with_tile(variant, search.best));
}

// The leader's least speed-up in a few turns beside the incumbent, or nothing if there is noise.
std::optional<double> Tuner::confirm(harness::Trial& trial, const Task& task, const Tile& leader) {
  const Tile& incumbent = task.tuning.search.best;
  for (int attempt = 0; attempt < kAttempts; ++attempt) {
    std::array<double, kTurns> turns;
    double speedup = leader == incumbent ? 1 : HUGE_VAL;
    for (double& ms : turns) {
      ms = time(trial, task, incumbent);
      if (speedup >= kMargin) speedup = std::min(speedup, ms / time(trial, task, leader));
    }
    if (std::ranges::max(turns) <= kNoisyFactor * std::ranges::min(turns)) return speedup;
    if (jit_.cancelled()) break;
  }
  return std::nullopt;
}

Timing Tuner::try_tile(harness::Trial& trial, const Task& task, const Tile& tile, double to_beat) {
  const Variant& planned = task.tuning.variant;
  const Variant candidate = with_tile(planned, tile);
  if (!tile_fits(candidate)) return {.tile = tile, .note = "does not fit"};
  Timing timing{.tile = tile};
  double ms = 0;
  try {
    ms = time(trial, task, tile);
  } catch (const Error& error) {
    if (error.code() == ErrorCode::kDevice) throw;
    return {.tile = tile, .note = error.what()};
  }
  // The registers are only shown, so a tile can do without them.
  suppress<Error>([&] { timing.info = kernels_.info(candidate); });
  if (options_.checks_losers || ms < to_beat) {
    std::vector<Variant> launches;
    std::ranges::replace_copy(trial.plan(task.pass).variants(), std::back_inserter(launches),
                              planned, candidate);
    harness::Result result;
    trial.check(task.pass, launches, result);
    if (!result.passed()) {
      run_built_in_tiles(trial, *task.on, task.pass);
      return {.tile = tile, .note = "WRONG: " + result.failures.back(), .wrong = true};
    }
  }
  timing.ms = ms;
  return timing;
}

// Of all the task's launches in its call.
double Tuner::time(harness::Trial& trial, const Task& task, const Tile& tile) {
  const std::span<const Variant> launches = trial.plan(task.pass).variants();
  const Variant candidate = with_tile(task.tuning.variant, tile);
  const auto enqueue = [&] {
    for (size_t i = 0; i < launches.size(); ++i) {
      if (launches[i] == task.tuning.variant) trial.launch(task.pass, {&candidate, 1}, i);
    }
  };
  return executor_.time(enqueue, options_.milliseconds);
}

void Tuner::store(Tuning& tuning) {
  if (!options_.stores) return;
  if (options_.resumes) {
    share_search(jit_, tuning.variant, device_.model(), tuning.search);
  } else {
    store_search(jit_, tuning.variant, device_.model(), tuning.search);
  }
  tuning.stored = true;
}

std::pair<size_t, size_t> Tuner::open_and_finished() const {
  const auto is_finished = [](const Task& task) { return task.tuning.search.finished; };
  const size_t finished = std::ranges::count_if(tasks_, is_finished);
  return {tasks_.size() - finished, finished};
}

}  // namespace attnjit::gpu
