#include "runtime/tuning/tuner.hpp"

#include <algorithm>
#include <thread>

#include "runtime/tuning/stored.hpp"
#include "support/env.hpp"
#include "support/log.hpp"

namespace attnjit::runtime {
namespace {

using namespace std::chrono_literals;

// Tuning may cost a job this share of its time, and this much to begin with.
constexpr double kShareOfJob = 0.013, kInitialReserveMs = 5;

// Half of what a kernel has gained may go into tuning it, up to this share of its time.
constexpr double kMostOfGain = 0.1;

constexpr auto kBetweenSteps = 4ms;

// A longer pause between launches does not count as the job's time.
constexpr auto kLongestPause = 200ms;

// A contest is set aside when it has had no launch for so long; sooner if its kernel has since been
// launched for another length, since its own may never come again.
constexpr auto kIdleTime = 20s, kIdleTimeOfPastLength = 1s;

// No kernel is unloaded while the process runs.
constexpr uint64_t kMostLoadedCandidates = 512;

constexpr int kCompileFailuresToStop = 4;

jit::Options for_candidates(jit::Options options, int workers) {
  options.workers = workers;
  options.low_priority = true;
  return options;
}

}  // namespace

struct Tuner::Entry {
  Contest contest;
  const templates::Variant generic = generic_of(contest.untuned());
  Entry* next = nullptr;
  std::atomic<bool> is_listed = false;  // in `called_` or `agenda_`

  uint64_t seen_launches = 0;
  double seen_cost_ms = 0;
  double priority = 0;
  Clock::time_point last_launch;
};

Tuner::Tuner(const jit::Options& options, std::function<bool()> is_job_compiling)
    : workers_(std::clamp(usable_cores() / 4, 1, 4)),
      is_job_compiling_(std::move(is_job_compiling)),
      reserve_ms_(kInitialReserveMs),
      thread_(for_candidates(options, workers_)) {}

Tuner::~Tuner() { thread_.stop(); }

// ---- On the callers' threads ----

Tuner::Entry* Tuner::entry_for(jit::Jit& jit, Loader& loader, const templates::Variant& untuned,
                               int64_t size) {
  if (untuned.tile == templates::Tile{} || stopped_) return nullptr;
  const auto find = [&]() -> Entry* {
    const std::atomic<Entry*>* first = by_variant_.find(untuned);
    Entry* entry = first != nullptr ? first->load() : nullptr;
    while (entry != nullptr && &entry->contest.loader() != &loader) entry = entry->next;
    return entry;
  };
  Entry* entry = find();
  if (entry == nullptr) {
    Search search = find_search(jit, untuned, loader.device().model());
    const std::lock_guard lock(mutex_);
    entry = find();
    if (entry == nullptr) {
      std::unique_ptr<Entry> made(new Entry{{loader, untuned, std::move(search), counters_}});
      entry = entries_.emplace_back(std::move(made)).get();
      std::atomic<Entry*>& first = by_variant_.insert(untuned).first;
      entry->next = first;
      first = entry;
    }
  }
  return entry->contest.follows(size) ? entry : nullptr;
}

bool Tuner::launch(Entry& entry, const Device::Scope& current, templates::Parameter parameter,
                   int64_t size, uint64_t work, void* stream) {
  Contest& contest = entry.contest;
  const bool launched =
      contest.note_launch(size) && contest.batch().launch(current, parameter, work, stream);
  const bool is_news = state_ != State::kCalled || !entry.is_listed;
  if (is_news && !stopped_ && contest.is_due() &&
      !contest.loader().device().is_capturing(current, stream)) {
    call(entry);
  }
  return launched;
}

void Tuner::call(Entry& entry) try {
  if (!entry.is_listed.exchange(true)) {
    const std::lock_guard lock(mutex_);
    called_.push_back(&entry);
  }
  if (state_.exchange(State::kCalled) == State::kAsleep)
    thread_.add([this](jit::Jit& jit) { work(jit); });
} catch (const std::exception& error) {
  // The call is half launched, and must go on.
  stopped_ = true;
  log(LogLevel::kInfo, "this job is not tuned: {}", error.what());
}

size_t Tuner::running_contests() const {
  const std::lock_guard lock(mutex_);
  return std::ranges::count_if(entries_, [](const auto& entry) { return entry->contest.is_due(); });
}

// ---- On the tuner's thread ----

void Tuner::work(jit::Jit& jit) {
  std::list<Compile> compiles;
  while (!jit.cancelled()) {
    state_ = State::kAwake;
    bool is_busy = false;
    try {
      is_busy = step(jit, compiles);
    } catch (const std::exception& error) {
      stop(error.what());
    }
    std::this_thread::sleep_for(kBetweenSteps);
    State awake = State::kAwake;
    if (!is_busy && state_.compare_exchange_strong(awake, State::kAsleep)) return;
  }
}

// Says whether another step is needed even if no launch comes.
bool Tuner::step(jit::Jit& jit, std::list<Compile>& compiles) {
  take_compiled(compiles);
  if (counters_.loaded_candidates >= kMostLoadedCandidates) stop("it has tried enough tiles");
  if (stopped_) return !compiles.empty();
  update_agenda();
  share_budget();
  bool is_busy = false;
  for (Entry* entry : agenda_) {
    Contest& contest = entry->contest;
    try {
      is_busy |= contest.advance(jit, reserve_ms_) || contest.batch().awaits_device();
    } catch (const Error& error) {
      contest.close(error.what());
    }
  }
  return start_compiles(jit, compiles) || is_busy;
}

void Tuner::update_agenda() {
  const Clock::time_point now = Clock::now();
  {
    const std::lock_guard lock(mutex_);
    for (Entry* entry : called_) entry->last_launch = now;
    agenda_.insert(agenda_.end(), called_.begin(), called_.end());
    called_.clear();
  }
  for (Entry* entry : agenda_) {
    const uint64_t launches = entry->contest.launches();
    if (std::exchange(entry->seen_launches, launches) == launches) continue;
    entry->last_launch = now;
    const Clock::duration pause = now - std::exchange(last_launch_, now);
    if (pause < kLongestPause)
      active_ms_ += std::chrono::duration<double, std::milli>(pause).count();
  }

  const std::vector<Entry*> all = agenda_;
  std::erase_if(agenda_, [&](Entry* entry) {
    const bool has_successor = std::ranges::any_of(all, [&](const Entry* other) {
      return other->generic == entry->generic && !other->contest.untuned().generic() &&
             &other->contest.loader() == &entry->contest.loader() &&
             other->last_launch > entry->last_launch + kIdleTimeOfPastLength;
    });
    const bool is_past = has_successor && !entry->contest.untuned().generic();
    if (entry->contest.is_due() && !is_past && now < entry->last_launch + kIdleTime) return false;
    entry->is_listed = false;
    return true;
  });

  // Launches go on meanwhile, and a sort needs keys that stay as they are.
  for (Entry* entry : agenda_) entry->priority = entry->contest.priority();
  std::ranges::stable_sort(agenda_, std::greater(), &Entry::priority);
}

// The job has run at least as long as its launches have gone on, and as long as they take the
// device.
void Tuner::share_budget() {
  double total_ms = 0;
  for (Entry* entry : agenda_) {
    Contest& contest = entry->contest;
    const double cost_ms = contest.cost_ms();
    const double more_ms = std::max(0.0, cost_ms - std::exchange(entry->seen_cost_ms, cost_ms));
    contest.grant(more_ms * std::min((contest.speedup() - 1) / 2, kMostOfGain));
    device_ms_ += more_ms;
    total_ms += cost_ms;
  }
  if (total_ms == 0) return;
  const double job_ms = std::max(active_ms_, device_ms_);
  const double income_ms = kShareOfJob * (job_ms - std::exchange(granted_for_ms_, job_ms));
  for (Entry* entry : agenda_) entry->contest.grant(income_ms * entry->seen_cost_ms / total_ms);
}

void Tuner::take_compiled(std::list<Compile>& compiles) {
  std::erase_if(compiles, [&](Compile& compile) {
    if (compile.code.wait_for(0s) != std::future_status::ready) return false;
    try {
      compile.contest->deliver(compile.tile, compile.code.get());
      failures_in_a_row_ = 0;
    } catch (const std::exception& error) {
      log_message(LogLevel::kInfo, error.what());
      compile.contest->deliver(compile.tile, std::nullopt);
      if (++failures_in_a_row_ == kCompileFailuresToStop) stop("the compiler keeps failing");
    }
    return true;
  });
}

// Says whether any compile is under way or held back.
bool Tuner::start_compiles(jit::Jit& jit, std::list<Compile>& compiles) {
  if (is_job_compiling_()) return !agenda_.empty() || !compiles.empty();
  for (Entry* entry : agenda_) {
    if (std::ssize(compiles) == workers_) break;
    const std::optional<templates::Variant> candidate = entry->contest.take_compile();
    if (!candidate) continue;
    const auto compile = [&jit, variant = *candidate] { return jit.get(request_for(variant)); };
    compiles.push_back({&entry->contest, candidate->tile, std::async(std::launch::async, compile)});
    break;  // its priority has changed
  }
  return !compiles.empty();
}

void Tuner::stop(std::string_view reason) {
  if (stopped_.exchange(true)) return;
  log(LogLevel::kInfo, "this job is tuned no further: {}", reason);
  const std::lock_guard lock(mutex_);
  for (const auto& entry : entries_) entry->contest.close({});
}

}  // namespace attnjit::runtime
