#pragma once

#include <condition_variable>
#include <functional>
#include <memory>
#include <mutex>
#include <thread>
#include <vector>

#include "jit/jit.hpp"

namespace attnjit::runtime {

// One thread, started by the first task, that runs the newest task first: in a server, an old
// task's length is the least likely to come again. It is stopped before the process exits, while
// the drivers still work. A forked child must leave the object alone.
//
// It has a Jit of its own, so that a caller never queues behind its compiles or its writes.
class Background {
 public:
  using Task = std::function<void(jit::Jit&)>;

  explicit Background(jit::Options options) : options_(std::move(options)) {}
  ~Background();

  // Throws std::system_error if the thread cannot be started.
  void add(Task task);

  // Drops the queued tasks and cancels the running one.
  void stop();

  // Whether a task is queued or running.
  bool is_busy() const;

  jit::Counters counters() const;

 private:
  void work();

  const jit::Options options_;
  mutable std::mutex mutex_;
  std::unique_ptr<jit::Jit> jit_;  // made by the thread
  std::condition_variable changed_;
  std::vector<Task> tasks_;
  bool running_ = false;
  bool stopped_ = false;
  std::thread thread_;
};

}  // namespace attnjit::runtime
