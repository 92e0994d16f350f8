#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "jit/worker_pool.hpp"
#include "support/file.hpp"

namespace attnjit::jit {

// A value made by the first caller that succeeds. std::call_once would do, but it can hang after an
// exception where the C++ runtime is linked statically.
template <typename T>
class Lazy {
 public:
  template <typename Make>
  T& get(Make make) {
    if (!ready_.load(std::memory_order_acquire)) {
      const std::lock_guard lock(mutex_);
      if (!ready_) value_ = make();
      ready_.store(true, std::memory_order_release);
    }
    return value_;
  }

  T* peek() { return ready_.load(std::memory_order_acquire) ? &value_ : nullptr; }

 private:
  std::atomic<bool> ready_ = false;
  std::mutex mutex_;
  T value_{};
};

// A toolchain as its files were when it was found, with its version and its workers. An upgrade in
// place gives it a successor. Thread-safe.
class Installation {
 public:
  Installation(Toolchain toolchain, const Context& context);

  const Toolchain& toolchain() const { return toolchain_; }
  const std::string& version();      // throws Error(kCompiler)
  const std::string& fingerprint();  // empty if there is no compiler
  WorkerPool& workers();

  // Whether a worker may have loaded other files than the version and the fingerprint tell of.
  bool changed();

  // The installation that is on disk now: this one, or the last of its successors.
  Installation& current();

  // Null until current() has seen a change.
  Installation* successor();

 private:
  std::vector<std::optional<FileStatus>> statuses() const;
  std::string find_version();

  const Toolchain toolchain_;
  const Context context_;
  const std::vector<std::filesystem::path> files_;
  const std::vector<std::optional<FileStatus>> statuses_;
  Lazy<std::string> version_;
  Lazy<std::string> fingerprint_;
  Lazy<bool> loaded_before_change_;
  Lazy<std::unique_ptr<WorkerPool>> workers_;
  Lazy<std::unique_ptr<Installation>> successor_;
};

}  // namespace attnjit::jit
