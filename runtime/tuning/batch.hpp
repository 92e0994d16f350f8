#pragma once

#include <atomic>
#include <deque>
#include <optional>
#include <span>
#include <vector>

#include "runtime/loader.hpp"
#include "templates/arguments.hpp"

namespace attnjit::runtime {

// The next few launches of one variant, each with a kernel that was chosen beforehand and a pair of
// events around it. Any thread may call launch(). One thread calls all the rest.
class Batch {
 public:
  struct Result {
    const Kernel* kernel;
    uint64_t work;
    std::optional<double> ms;  // none if the driver refused the launch
  };

  explicit Batch(const Device& device) : device_(device) {}

  // Launches the batch's next kernel. False if there is none, if the stream is being captured or
  // if the launch fails: the caller then launches its own. `work` tells launches apart that do not
  // compare. Takes no lock, and waits for nothing.
  bool launch(const Device::Scope& current, templates::Parameter parameter, uint64_t work,
              void* stream);

  // Only if it is not out.
  void send_out(std::span<const Kernel* const> kernels);
  bool is_out() const { return is_out_; }

  // Gives up the launches that no caller has begun.
  void cut_short();

  // Whether some launch has begun, and its time is not yet known.
  bool awaits_device() const { return uncollected_ > untaken_ + given_up_; }

  // Gives the results once all are there, and the batch is then no longer out. Never waits.
  std::optional<std::vector<Result>> collect();

  void release_events();

 private:
  enum class State : uint8_t { kWaiting, kRecorded, kUnrecorded, kRefused };

  struct TimedLaunch {
    Handle start, stop;
    const Kernel* kernel = nullptr;
    uint64_t work = 0;
    std::atomic<State> state = State::kWaiting;
  };

  const Device& device_;
  std::deque<TimedLaunch> launches_;  // they are taken, and collected, from the last to the first
  std::atomic<size_t> untaken_ = 0;
  size_t given_up_ = 0;
  size_t uncollected_ = 0;
  bool is_out_ = false;
  std::vector<Result> results_;
};

}  // namespace attnjit::runtime
