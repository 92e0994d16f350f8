#include "runtime/tuning/batch.hpp"

#include "templates/plan.hpp"

namespace attnjit::runtime {

bool Batch::launch(const Device::Scope& current, templates::Parameter parameter, uint64_t work,
                   void* stream) {
  size_t untaken = untaken_.load(std::memory_order_relaxed);
  if (untaken == 0 || device_.is_capturing(current, stream)) return false;
  while (!untaken_.compare_exchange_weak(untaken, untaken - 1)) {
    if (untaken == 0) return false;
  }
  TimedLaunch& timed = launches_[untaken - 1];
  timed.work = work;
  State state = State::kRefused;
  // A fault of the device shows again in the caller's own launch.
  suppress<std::exception>([&] {
    const templates::LaunchShape shape = launch_shape(timed.kernel->variant, parameter);
    const bool started = device_.record(current, timed.start, stream);
    device_.launch(current, timed.kernel->module, shape.grid, shape.threads, parameter.bytes,
                   stream);
    state = State::kUnrecorded;
    if (started && device_.record(current, timed.stop, stream)) state = State::kRecorded;
  });
  timed.state.store(state, std::memory_order_release);
  return state != State::kRefused;
}

void Batch::send_out(std::span<const Kernel* const> kernels) {
  while (launches_.size() < kernels.size())
    launches_.emplace_back(device_.create_event(), device_.create_event());
  for (size_t i = 0; i < kernels.size(); ++i) {
    launches_[i].kernel = kernels[i];
    launches_[i].state = State::kWaiting;
  }
  is_out_ = true;
  given_up_ = 0;
  untaken_ = uncollected_ = kernels.size();
}

void Batch::cut_short() { given_up_ += untaken_.exchange(0); }

std::optional<std::vector<Batch::Result>> Batch::collect() {
  for (; uncollected_ > given_up_; --uncollected_) {
    const TimedLaunch& timed = launches_[uncollected_ - 1];
    const State state = timed.state.load(std::memory_order_acquire);
    if (state == State::kWaiting) return std::nullopt;
    if (state == State::kUnrecorded) fail(ErrorCode::kDevice, "the driver refused an event");
    std::optional<double> ms;
    if (state == State::kRecorded) {
      ms = device_.elapsed(timed.start, timed.stop);
      if (!ms) return std::nullopt;
    }
    results_.push_back({timed.kernel, timed.work, ms});
  }
  is_out_ = false;
  return std::exchange(results_, {});
}

void Batch::release_events() {
  if (!is_out_) launches_.clear();
}

}  // namespace attnjit::runtime
