#pragma once

#include <condition_variable>
#include <functional>
#include <mutex>
#include <thread>
#include <vector>

namespace attnjit::runtime {

// One thread, started by the first task, that runs the newest task first: in a server, an old
// task's length is the least likely to come again. It is stopped before the process exits, while
// the drivers still work. A forked child must leave the object alone.
class Background {
 public:
  // `interrupt` makes the running task return soon.
  explicit Background(std::function<void()> interrupt) : interrupt_(std::move(interrupt)) {}
  ~Background();

  // The task must not throw. Throws std::system_error if the thread cannot be started.
  void add(std::function<void()> task);

  // Returns once no task is queued or running.
  void drain();

  // Drops the queued tasks and waits for the running one.
  void stop();

 private:
  void work();

  const std::function<void()> interrupt_;
  std::mutex mutex_;
  std::condition_variable changed_;
  std::vector<std::function<void()>> tasks_;
  bool running_ = false;
  bool stopped_ = false;
  std::thread thread_;
};

}  // namespace attnjit::runtime
