#include "runtime/background.hpp"

#include <atomic>
#include <cstdlib>
#include <memory>

#include "support/log.hpp"
#include "support/threads.hpp"

namespace attnjit::runtime {
namespace {

// The objects to stop at exit. A forked child has none of their threads, and starts a new list.
struct Registry {
  const uint32_t generation = fork_generation();
  std::mutex mutex;
  std::vector<Background*> members;
};

Registry& registry() {
  static std::atomic<Registry*> current;
  Registry* known = current.load();
  if (known != nullptr && known->generation == fork_generation()) return *known;
  auto fresh = std::make_unique<Registry>();
  return current.compare_exchange_strong(known, fresh.get()) ? *fresh.release() : *known;
}

void stop_all() {
  Registry& all = registry();
  const std::lock_guard lock(all.mutex);
  for (Background* background : all.members) background->stop();
}

}  // namespace

Background::~Background() {
  Registry& all = registry();
  {
    const std::lock_guard lock(all.mutex);
    std::erase(all.members, this);
  }
  stop();
}

void Background::add(Task task) {
  bool started = false;
  {
    const std::lock_guard lock(mutex_);
    if (stopped_) return;
    if (!thread_.joinable()) {
      thread_ = std::thread([this] { work(); });
      started = true;
    }
    tasks_.push_back(std::move(task));
  }
  changed_.notify_all();
  if (started) {
    Registry& all = registry();
    const std::lock_guard lock(all.mutex);
    all.members.push_back(this);
    // Exit handlers run newest first, so this one precedes those of every driver now in use.
    std::atexit(stop_all);
  }
}

void Background::stop() {
  std::thread thread;
  {
    const std::lock_guard lock(mutex_);
    stopped_ = true;
    tasks_.clear();
    thread = std::move(thread_);
    if (jit_) jit_->cancel();
  }
  changed_.notify_all();
  if (thread.joinable()) thread.join();
}

bool Background::is_busy() const {
  const std::lock_guard lock(mutex_);
  return !stopped_ && (running_ || !tasks_.empty());
}

jit::Counters Background::counters() const {
  const std::lock_guard lock(mutex_);
  return jit_ ? jit_->counters() : jit::Counters{};
}

void Background::work() try {
  become_background_thread("attnjit-compile");
  auto jit = std::make_unique<jit::Jit>(options_);
  std::unique_lock lock(mutex_);
  jit_ = std::move(jit);
  for (;;) {
    changed_.wait(lock, [this] { return stopped_ || !tasks_.empty(); });
    if (stopped_) return;
    const Task task = std::move(tasks_.back());
    tasks_.pop_back();
    running_ = true;
    lock.unlock();
    task(*jit_);
    lock.lock();
    running_ = false;
  }
} catch (const std::exception& error) {
  log(LogLevel::kWarn, "compiles in the background have stopped: {}", error.what());
  const std::lock_guard lock(mutex_);
  stopped_ = true;
}

}  // namespace attnjit::runtime
