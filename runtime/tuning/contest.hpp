#pragma once

#include <atomic>
#include <list>
#include <random>

#include "runtime/tuning/batch.hpp"
#include "runtime/tuning/search.hpp"
#include "runtime/tuning/verdict.hpp"

namespace attnjit::runtime {

struct TuningCounters {
  std::atomic<uint64_t> timed_launches = 0;
  std::atomic<uint64_t> improvements = 0;
  std::atomic<uint64_t> loaded_candidates = 0;
};

// One variant's search, carried on with the launches of one process on one device. The incumbent is
// the best tile so far, and serves every launch that is not timed.
class Contest {
 public:
  Contest(Loader& loader, const templates::Variant& untuned, Search search,
          TuningCounters& counters);

  // ---- For any thread. These take no lock ----

  Loader& loader() const { return loader_; }

  // Whether launches in a call of this size matter. When that changes, so does Loader::revision().
  bool follows(int64_t size) const;

  // Counts a launch, and says whether it is one to time.
  bool note_launch(int64_t size);

  // Whether there have been enough launches for advance() to do something.
  bool is_due() const;

  Batch& batch() { return batch_; }

  // ---- For the tuner's thread ----

  const templates::Variant& untuned() const { return untuned_; }
  bool is_running() const { return size_ != 0 && !finished_ && !closed_; }
  uint64_t launches() const { return launches_; }

  // The device's time for all the launches so far, as estimated.
  double cost_ms() const { return typical_ms_ * static_cast<double>(launches_); }

  // The costliest kernel comes first, but the more of its tiles have been tried the less so.
  double priority() const;

  // Timing costs the job time, which a contest may spend only once it has been given it.
  void grant(double ms) { purse_ms_ += ms; }
  double speedup() const { return search_.speedup; }

  // Judges the batch if its times have come, stores what is decided, and sends out the next. It may
  // spend `reserve_ms` too, and adds to that what it has left at its end. Says whether the search
  // has changed, so that there may be more to do.
  bool advance(jit::Jit& jit, double& reserve_ms);

  // A tile to compile, if one is worth it. Pass its code to deliver(), or nothing if it fails.
  std::optional<templates::Variant> take_compile();
  void deliver(const templates::Tile& tile, std::optional<jit::Code> code);

  // Ends it for this process, and leaves the search to later ones. A reason is logged.
  void close(std::string_view reason);

 private:
  struct Entrant {
    enum Stage : uint8_t { kUncompiled, kCompiling, kCompiled, kFailed, kUndecided };

    templates::Tile tile;
    Stage stage = kUncompiled;
    std::unique_ptr<jit::Code> code;
    bool is_vetted = false;  // for spills
    const Kernel* kernel = nullptr;
    std::vector<Sample> samples;
  };

  templates::Variant with_tile(const templates::Tile& tile) const;
  Entrant& entrant(const templates::Tile& tile);
  std::vector<Entrant*> challengers();
  bool is_outgrown() const;

  void begin_again(jit::Jit& jit);
  void follow_search(jit::Jit& jit);
  bool seat_incumbent();
  bool load(Entrant& entrant);

  void record(std::span<const Batch::Result> results);
  void decide();
  bool reject_spills();
  bool conclude();
  void send_batch(double& reserve_ms);

  Loader& loader_;
  const templates::Variant untuned_;
  TuningCounters& counters_;
  Batch batch_;

  // What callers read and write. The first two follow `search_`.
  std::atomic<int64_t> size_;
  std::atomic<bool> finished_;
  std::atomic<bool> closed_ = false;
  std::atomic<uint64_t> launches_ = 0;
  std::atomic<uint64_t> larger_launches_ = 0;  // in calls that the search does not cover
  std::atomic<int64_t> larger_size_ = 0;

  Search search_;
  std::vector<templates::Tile> candidates_;
  std::list<Entrant> entrants_;
  bool has_read_store_ = false;
  uint64_t batches_ = 0;
  double typical_ms_ = 0;  // of a launch; 0 until the first batch is back
  int kinds_of_work_ = 1;  // in the last batch
  double purse_ms_ = 0;
  double prepaid_ms_ = 0;  // for the challengers' slowness in the batch that is out
  std::minstd_rand random_;
};

}  // namespace attnjit::runtime
