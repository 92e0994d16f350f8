#pragma once

#include <atomic>
#include <condition_variable>
#include <filesystem>
#include <memory>
#include <mutex>
#include <string_view>
#include <vector>

#include "cache/cache.hpp"
#include "jit/protocol.hpp"
#include "support/error.hpp"

namespace attnjit::jit {

// There is no worker, and none can be started.
class WorkerUnavailable : public Error {
 public:
  explicit WorkerUnavailable(const std::string& message) : Error(ErrorCode::kCompiler, message) {}
};

// The attnjit-worker of this installation, wherever that has been moved.
std::filesystem::path default_worker();

struct Options;

// What a Jit lends to its installations and their workers.
struct Context {
  const Options& options;
  cache::Cache& cache;
  const std::atomic<bool>& cancelled;
  std::atomic<uint64_t>& workers_started;
};

// Worker processes for one toolchain, started on demand and reused. Thread-safe.
class WorkerPool {
 public:
  WorkerPool(Toolchain toolchain, const Context& context);
  ~WorkerPool();

  // Has a worker carry out an encoded order. A crash, a hang or a garbled answer comes back as a
  // reply with an error. Throws WorkerUnavailable, or Error(kCompiler) once cancelled.
  Reply run(std::string_view order);

 private:
  struct Worker;

  std::unique_ptr<Worker> acquire(bool fresh);
  void release(std::unique_ptr<Worker> worker);  // null for one that is gone
  void make_room(int failed_limit);

  const Toolchain toolchain_;
  const Context context_;
  const std::filesystem::path program_;
  std::mutex mutex_;
  std::condition_variable released_;
  std::vector<std::unique_ptr<Worker>> idle_;
  int busy_ = 0;
  int limit_;  // falls if the system refuses more processes
  bool warned_ = false;
};

}  // namespace attnjit::jit
