// Tuning inside a job; see docs/internals/tuning.md.
#pragma once

#include <chrono>
#include <future>
#include <list>
#include <memory>
#include <mutex>

#include "runtime/background.hpp"
#include "runtime/tuning/contest.hpp"
#include "runtime/variant_table.hpp"

namespace attnjit::runtime {

// Holds the contests of one process, and shares its compilers and its budget among them. Its thread
// starts with the first contest that is due, and sleeps while there is nothing to follow.
class Tuner {
 public:
  struct Entry;

  // `is_job_compiling` is asked on the tuner's thread. While it holds, no candidate's compile
  // starts.
  Tuner(const jit::Options& options, std::function<bool()> is_job_compiling);
  ~Tuner();

  // The contest that this launch belongs in, or null. The variant's own kernel must be loaded. For
  // a variant that it has seen it takes no lock and allocates nothing.
  Entry* entry_for(jit::Jit& jit, Loader& loader, const templates::Variant& untuned, int64_t size);

  // Counts a launch, and may make it with a tile of its own choice. If not it returns false.
  bool launch(Entry& entry, const Device::Scope& current, templates::Parameter parameter,
              int64_t size, uint64_t work, void* stream);

  const TuningCounters& counters() const { return counters_; }
  size_t running_contests() const;

  // Whether it has done all that it can until there are more launches.
  bool is_asleep() const { return state_ == State::kAsleep; }

 private:
  using Clock = std::chrono::steady_clock;
  enum class State : uint8_t { kAsleep, kAwake, kCalled };

  struct Compile {
    Contest* contest;
    templates::Tile tile;
    std::future<jit::Code> code;
  };

  void call(Entry& entry);
  void work(jit::Jit& jit);
  bool step(jit::Jit& jit, std::list<Compile>& compiles);
  void update_agenda();
  void share_budget();
  void take_compiled(std::list<Compile>& compiles);
  bool start_compiles(jit::Jit& jit, std::list<Compile>& compiles);
  void stop(std::string_view reason);

  const int workers_;
  const std::function<bool()> is_job_compiling_;
  TuningCounters counters_;
  VariantTable<std::atomic<Entry*>> by_variant_;  // each leads a list, with one for each loader
  std::atomic<State> state_ = State::kAsleep;
  std::atomic<bool> stopped_ = false;

  mutable std::mutex mutex_;  // guards these two
  std::vector<std::unique_ptr<Entry>> entries_;
  std::vector<Entry*> called_;

  // The thread's own.
  std::vector<Entry*> agenda_;
  Clock::time_point last_launch_;
  double active_ms_ = 0, device_ms_ = 0, granted_for_ms_ = 0;
  double reserve_ms_;
  int failures_in_a_row_ = 0;

  Background thread_;
};

}  // namespace attnjit::runtime
