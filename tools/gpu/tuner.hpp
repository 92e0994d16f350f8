#pragma once

#include <optional>

#include "gpu/executor.hpp"
#include "runtime/tuning/search.hpp"

namespace attnjit::gpu {

struct Timing {
  templates::Tile tile;
  std::optional<double> ms;  // none if the tile does not fit, compile or give the right result
  jit::KernelInfo info;
  std::string note;
  bool wrong = false;
};

// What has become of one variant.
struct Tuning {
  templates::Variant variant;
  runtime::Search search;
  std::vector<Timing> timings;  // first that of the tile that it began with
  bool stored = false;
  bool too_noisy = false;
};

// Carries on the searches that jobs do, but on selftest's cases. It can wait for the device, so it
// repeats launches at will, and checks the tiles' results.
class Tuner {
 public:
  struct Options {
    std::vector<std::string> tiles;        // if empty, each kernel's own candidates
    std::vector<std::string> first_tiles;  // if empty, the built-in ones
    std::vector<std::string> roles;        // if empty, every kernel that has a tile
    double milliseconds = 0;               // for each measurement
    bool resumes = false;                  // a stored search, rather than beginning anew
    bool checks_losers = true;             // which takes longer than timing them
    bool stores = false;
    std::function<void(Kernels&, std::span<const templates::Variant>)> compile;
  };

  // A variant that several cases launch is tuned on the largest. The cases must outlive the tuner.
  // Throws for a tile that is none of any of the kernels.
  Tuner(Options options, jit::Jit& jit, const runtime::Device& device,
        std::span<const harness::Case> cases);

  // For one of the cases. It stores each step, and returns soon after the Jit is cancelled. Throws
  // Error(kDevice) if the built-in tiles give a wrong result.
  std::vector<Tuning> tune(const harness::Case& c);

  // How many of the cases' searches have not finished, and how many have.
  std::pair<size_t, size_t> open_and_finished() const;

 private:
  struct Task {
    const harness::Case* on;
    int pass;
    Tuning tuning;
    bool is_over = false;  // for this run
  };

  void add_tasks(const harness::Case& c, std::vector<templates::Variant>& all_variants);
  void begin(Task& task);
  std::vector<templates::Tile> next_tiles(const Task& task) const;
  void run_round(harness::Trial& trial, Task& task, std::span<const templates::Tile> tiles);
  // A tile that takes `to_beat` milliseconds or more is a loser.
  Timing try_tile(harness::Trial& trial, const Task& task, const templates::Tile& tile,
                  double to_beat);
  std::optional<double> confirm(harness::Trial& trial, const Task& task,
                                const templates::Tile& leader);
  double time(harness::Trial& trial, const Task& task, const templates::Tile& tile);
  void store(Tuning& tuning);

  const Options options_;
  jit::Jit& jit_;
  const runtime::Device& device_;
  Kernels kernels_;
  DeviceExecutor executor_;
  std::vector<Task> tasks_;
};

}  // namespace attnjit::gpu
