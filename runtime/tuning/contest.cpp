#include "runtime/tuning/contest.hpp"

#include <algorithm>
#include <map>
#include <numeric>
#include <set>

#include "runtime/tuning/stored.hpp"
#include "support/log.hpp"
#include "templates/source.hpp"

namespace attnjit::runtime {
namespace {

using templates::Tile;
using templates::Variant;

// Nothing is timed before so many launches. Then as many are, to learn what one costs.
constexpr uint64_t kFirstLaunches = 8;

// Below this, events mostly time themselves.
constexpr double kShortestMs = 0.015;

// A kernel is worth a compile once it has been launched so often, and has taken so long.
constexpr uint64_t kLaunchesWorthCompiling = 32;
constexpr double kMsWorthCompiling = 10;

// What a job is taken to lose: by two events and the overlap that they prevent, by a module's
// loading, and by the launch of an untried tile, as a share of the incumbent's.
constexpr double kEventsMs = 0.01, kLoadMs = 0.5, kUntriedExcess = 0.25;

// A host may be 1000 launches ahead of its GPU, so a batch takes long to come back, and has several
// challengers. But one that the job's end cuts off is lost.
constexpr int kMostChallengerLaunches = 48, kMostKindsOfWork = 3;

// A challenger that seems to take so much longer is costly to settle, and unlikely to win.
constexpr double kFarSlowerExcess = 1;

constexpr int kUndecidedToGiveUp = 2;

// How much longer a challenger's launch takes, as a share of the incumbent's.
double excess_of(const Verdict& verdict) {
  return verdict.speedup ? std::max(0.0, 1 / *verdict.speedup - 1) : kUntriedExcess;
}

}  // namespace

Contest::Contest(Loader& loader, const Variant& untuned, Search search, TuningCounters& counters)
    : loader_(loader),
      untuned_(untuned),
      counters_(counters),
      batch_(loader.device()),
      size_(search.size),
      finished_(search.finished),
      search_(std::move(search)),
      random_(std::chrono::steady_clock::now().time_since_epoch().count()) {}

bool Contest::follows(int64_t size) const {
  return !closed_ && (size > size_ * kSizeFactor || (!finished_ && size * kSizeFactor >= size_));
}

bool Contest::note_launch(int64_t size) {
  if (!follows(size)) return false;
  const bool larger = size > size_ * kSizeFactor;
  if (larger) larger_size_ = size;
  ++(larger ? larger_launches_ : launches_);
  return !larger;
}

bool Contest::is_outgrown() const { return !closed_ && larger_launches_ >= kFirstLaunches; }

bool Contest::is_due() const {
  return is_outgrown() || (is_running() && launches_ >= kFirstLaunches);
}

double Contest::priority() const {
  const auto tried = static_cast<double>(std::ranges::count_if(
      entrants_, [](const Entrant& one) { return one.stage != Entrant::kUncompiled; }));
  return cost_ms() / (1 + tried / 4);
}

Variant Contest::with_tile(const Tile& tile) const {
  Variant variant = untuned_;
  variant.tile = tile;
  return variant;
}

Contest::Entrant& Contest::entrant(const Tile& tile) {
  const auto found = std::ranges::find(entrants_, tile, &Entrant::tile);
  return found != entrants_.end() ? *found : entrants_.emplace_back(tile);
}

// Those that can be launched: first the ones that have been, then in the search's order.
std::vector<Contest::Entrant*> Contest::challengers() {
  std::vector<Entrant*> all;
  const auto add = [&](Entrant& one) {
    if (one.stage == Entrant::kCompiled && one.tile != search_.best &&
        !search_.has_beaten(one.tile)) {
      all.push_back(&one);
    }
  };
  for (Entrant& one : entrants_) {
    if (!one.samples.empty()) add(one);
  }
  for (const Tile& tile : candidates_) {
    if (Entrant& one = entrant(tile); one.samples.empty()) add(one);
  }
  return all;
}

// ---- The search, and the kernels for it ----

bool Contest::advance(jit::Jit& jit, double& reserve_ms) {
  if (is_outgrown()) batch_.cut_short();
  const bool was_out = batch_.is_out();
  const auto results = was_out ? batch_.collect() : std::nullopt;
  if (was_out && !results) return false;
  const Search before = search_;
  if (results) {
    record(*results);
    decide();
  }
  if (has_read_store_ && is_running() && (reject_spills() || search_ != before || conclude())) {
    // The winner's code is noted for the fleet before any value can name it.
    seat_incumbent();
    share_search(jit, untuned_, loader_.device().model(), search_);
    follow_search(jit);
  } else if (was_out || !std::exchange(has_read_store_, true)) {
    search_.merge(find_search(jit, untuned_, loader_.device().model()));
    follow_search(jit);
  }
  if (is_outgrown()) begin_again(jit);

  const bool is_seated = !closed_ && seat_incumbent();
  if (is_seated && search_.finished && !finished_.exchange(true)) loader_.revise();
  if (is_seated && is_running()) send_batch(reserve_ms);
  if (is_running()) return search_ != before;
  reserve_ms += std::exchange(purse_ms_, 0);
  batch_.release_events();
  return false;
}

void Contest::begin_again(jit::Jit& jit) {
  const uint64_t launches = larger_launches_.exchange(0);
  search_.merge(find_search(jit, untuned_, loader_.device().model()));
  const int64_t size = larger_size_;
  if (size > search_.size * kSizeFactor) search_ = search_.again(untuned_, size);
  follow_search(jit);
  launches_ += launches;
}

// Brings the rest into line with a search that has changed.
void Contest::follow_search(jit::Jit& jit) {
  if (search_.size > size_ * kSizeFactor) {
    for (Entrant& one : entrants_) one.samples.clear();
    typical_ms_ = 0;
    launches_ = 0;
  }
  const bool reopened = !search_.finished && finished_.exchange(false);
  if (size_.exchange(search_.size) != search_.size || reopened) loader_.revise();
  if (search_.size == 0) return;
  if (search_.best != untuned_.tile && !tile_fits(with_tile(search_.best)))
    return close("its range's tile does not fit this length");

  candidates_ = search_.candidates(untuned_);
  const auto look_up = [&](const Tile& tile) {
    if (entrant(tile).stage != Entrant::kUncompiled) return;
    if (auto code = jit.find(request_for(with_tile(tile)))) deliver(tile, std::move(code));
  };
  look_up(search_.best);
  std::ranges::for_each(candidates_, look_up);
}

// Has the best tile serve, and says whether it does. Another process may have found it at another
// length, so that it must be compiled first.
bool Contest::seat_incumbent() {
  Entrant& best = entrant(search_.best);
  const Kernel* serving = loader_.find(untuned_);
  if (serving->variant.tile == best.tile) {
    best.kernel = serving;
    return true;
  }
  if (best.stage == Entrant::kUncompiled || best.stage == Entrant::kCompiling) return false;
  if (best.stage == Entrant::kFailed || spills_more(best.code->bytes(), *serving) || !load(best)) {
    close("its range's tile does not run well at this length");
    return false;
  }
  loader_.serve(untuned_, *best.kernel, *best.code);
  return true;
}

bool Contest::load(Entrant& entrant) try {
  if (entrant.kernel != nullptr) return true;
  entrant.kernel = &loader_.load_tile(untuned_, entrant.tile, *entrant.code);
  ++counters_.loaded_candidates;
  return true;
} catch (const Error& error) {
  if (error.code() == ErrorCode::kDevice) throw;
  log_message(LogLevel::kInfo, error.what());
  entrant.stage = Entrant::kFailed;
  return false;
}

std::optional<Variant> Contest::take_compile() {
  if (!is_running()) return std::nullopt;
  const auto take = [&](const Tile& tile) {
    Entrant& one = entrant(tile);
    if (one.stage != Entrant::kUncompiled) return false;
    one.stage = Entrant::kCompiling;
    return true;
  };
  const bool is_seated = loader_.find(untuned_)->variant.tile == search_.best;
  if (!is_seated && take(search_.best)) return with_tile(search_.best);
  if (launches_ < kLaunchesWorthCompiling || cost_ms() < kMsWorthCompiling) return std::nullopt;
  const auto next = std::ranges::find_if(candidates_, take);
  return next != candidates_.end() ? std::optional(with_tile(*next)) : std::nullopt;
}

void Contest::deliver(const Tile& tile, std::optional<jit::Code> code) {
  Entrant& one = entrant(tile);
  one.stage = code ? Entrant::kCompiled : Entrant::kFailed;
  if (code) one.code = std::make_unique<jit::Code>(*std::move(code));
}

void Contest::close(std::string_view reason) {
  if (closed_.exchange(true)) return;
  batch_.cut_short();
  loader_.revise();
  if (!reason.empty())
    log(LogLevel::kInfo, "this job tunes {} no further: {}", kernel_name(untuned_), reason);
}

// ---- Batches ----

void Contest::record(std::span<const Batch::Result> results) {
  constexpr double kTickMs = 1e-4;
  constexpr uint64_t kOdd = 0x9e3779b97f4a7c15;
  ++batches_;
  std::vector<double> incumbent;
  std::set<uint64_t> works;
  std::map<const Entrant*, int> challenger_launches;
  for (const auto& [kernel, work, ms] : results) {
    Entrant& one = entrant(kernel->variant.tile);
    if (!ms) {
      one.stage = Entrant::kFailed;
      if (one.tile == search_.best) return close("a launch has failed");
      continue;
    }
    ++counters_.timed_launches;
    one.samples.push_back({work + batches_ * kOdd, std::max(*ms, kTickMs)});
    works.insert(work);
    if (one.tile == search_.best) {
      incumbent.push_back(one.samples.back().ms);
    } else {
      ++challenger_launches[&one];
    }
  }
  if (incumbent.empty()) return;
  kinds_of_work_ = static_cast<int>(works.size());
  if (typical_ms_ == 0 && std::ranges::max(incumbent) < kShortestMs) search_.finished = true;
  // A launch that another process has held up must not pass for work.
  const double mean_ms =
      std::reduce(incumbent.begin(), incumbent.end()) / static_cast<double>(incumbent.size());
  typical_ms_ = std::min(mean_ms, 2 * median_of(incumbent));

  purse_ms_ += std::exchange(prepaid_ms_, 0);
  for (const auto& [one, launches] : challenger_launches)
    purse_ms_ -=
        launches * typical_ms_ * excess_of(judge(entrant(search_.best).samples, one->samples));
}

// Of several winners the fastest becomes the incumbent, and the others are judged against it.
void Contest::decide() {
  while (!closed_) {
    const Entrant& incumbent = entrant(search_.best);
    const Entrant* winner = nullptr;
    double speedup = 1;
    for (Entrant* one : challengers()) {
      const Verdict verdict = judge(incumbent.samples, one->samples);
      if (verdict.outcome == Verdict::kLoses) search_.reject(one->tile);
      if (verdict.outcome == Verdict::kTooNoisy) one->stage = Entrant::kUndecided;
      if (verdict.outcome == Verdict::kWins && verdict.speedup > speedup)
        std::tie(winner, speedup) = std::pair(one, verdict.speedup.value_or(1));
      if (verdict.outcome == Verdict::kOpen || !log_enabled(LogLevel::kDebug)) continue;
      log(LogLevel::kDebug, "{} has a speed-up of {:.3f} after {} launches",
          kernel_name(with_tile(one->tile)), verdict.speedup.value_or(1), one->samples.size());
    }
    if (winner == nullptr) return;
    log(LogLevel::kInfo, "{} is {:.1f}% faster than {}, and serves from now on",
        kernel_name(with_tile(winner->tile)), 100 * (speedup - 1), to_string(search_.best));
    search_.promote(winner->tile, speedup);
    ++counters_.improvements;
  }
}

bool Contest::reject_spills() {
  const Kernel* incumbent = entrant(search_.best).kernel;
  bool any = false;
  for (Entrant* one : challengers()) {
    if (incumbent == nullptr || one->is_vetted) continue;
    one->is_vetted = true;
    if (!spills_more(one->code->bytes(), *incumbent)) continue;
    search_.reject(one->tile);
    any = true;
  }
  return any;
}

// Says whether the search has just finished. What noise or a failure left open is not stored as
// lost, so a later job tries it again. But a failure alone keeps no search from its end.
bool Contest::conclude() {
  if (search_.finished || typical_ms_ == 0) return false;
  const auto undecided = std::ranges::count(entrants_, Entrant::kUndecided, &Entrant::stage);
  const bool is_exhausted =
      challengers().empty() && std::ranges::all_of(candidates_, [&](const Tile& tile) {
        return entrant(tile).stage >= Entrant::kFailed;
      });
  if (undecided >= kUndecidedToGiveUp || (is_exhausted && undecided > 0)) {
    close("its times are too noisy");
  } else if (is_exhausted && search_.beaten.empty() && !candidates_.empty()) {
    close("none of its other tiles could be run");
  } else if (is_exhausted) {
    log(LogLevel::kInfo, "{} is tuned", kernel_name(with_tile(search_.best)));
    search_.finished = true;
  }
  return search_.finished;
}

void Contest::send_batch(double& reserve_ms) {
  const Entrant& incumbent = entrant(search_.best);
  if (typical_ms_ == 0) return batch_.send_out(std::vector(kFirstLaunches, incumbent.kernel));

  std::vector<std::pair<Entrant*, Verdict>> queue;
  for (Entrant* one : challengers()) {
    if (one->is_vetted) queue.emplace_back(one, judge(incumbent.samples, one->samples));
  }
  // The purse is saved up for the first that it cannot pay for, which holds up those behind it.
  std::ranges::stable_partition(
      queue, [](const auto& judged) { return excess_of(judged.second) < kFarSlowerExcess; });

  std::vector<const Kernel*> kernels;
  int incumbent_launches = kIncumbentSamples * std::min(kinds_of_work_, kMostKindsOfWork);
  double cost_ms = incumbent_launches * kEventsMs, slowness_ms = 0;
  for (const auto& [one, verdict] : queue) {
    const int launches = verdict.next_samples;
    const double its_slowness_ms = launches * typical_ms_ * excess_of(verdict);
    const double its_cost_ms =
        its_slowness_ms + 2 * launches * kEventsMs + (one->kernel == nullptr ? kLoadMs : 0);
    if (std::ssize(kernels) + launches > kMostChallengerLaunches) continue;
    if (cost_ms + its_cost_ms > purse_ms_ + std::max(0.0, reserve_ms)) break;
    if (!load(*one)) continue;
    kernels.insert(kernels.end(), launches, one->kernel);
    incumbent_launches = std::max(incumbent_launches, launches);
    cost_ms += its_cost_ms;
    slowness_ms += its_slowness_ms;
  }
  if (kernels.empty()) return;
  const double borrowed_ms = std::max(0.0, cost_ms - purse_ms_);
  reserve_ms -= borrowed_ms;
  purse_ms_ += borrowed_ms - cost_ms;
  prepaid_ms_ = slowness_ms;

  kernels.insert(kernels.end(), incumbent_launches, incumbent.kernel);
  std::ranges::shuffle(kernels, random_);
  batch_.send_out(kernels);
}

}  // namespace attnjit::runtime
