#pragma once

#include <array>
#include <atomic>
#include <chrono>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "cache/cache.hpp"
#include "jit/code.hpp"
#include "jit/installation.hpp"
#include "jit/request.hpp"
#include "jit/runtime_version.hpp"
#include "jit/toolchain.hpp"

namespace attnjit::jit {

struct Options {
  // With cache.must_store the Jit is strict, as prewarm needs: a result that cannot be stored, or a
  // worker that cannot be started, is an error.
  cache::Options cache;
  std::vector<std::filesystem::path> toolchain_path;            // see find_toolchain()
  std::filesystem::path worker;                                 // default: found beside this binary
  int workers = 1;                                              // at most, for each platform
  std::chrono::milliseconds timeout = std::chrono::minutes(5);  // for one compile
  bool may_compile = true;  // false: no process is ever started, and a miss is Error(kNotCached)
  // For compiles that nobody waits for. The workers take only CPU time that is left over, and
  // hold up no other Jit that wants the same key.
  bool low_priority = false;
  // Other nodes' versions, to look their entries up. Those platforms' compilers are not used.
  std::vector<RuntimeVersion> assumed_runtimes;

  // Reads the cache's variables and ATTNJIT_COMPILE_TIMEOUT. `cache_dir`, unless empty, beats the
  // environment. Warnings go to the log, and there is a worker for each core.
  static Options from_environment(const std::filesystem::path& cache_dir = {}, bool strict = false);
};

struct Counters {
  uint64_t memory_hits = 0;
  uint64_t store_hits = 0;
  uint64_t bundle_hits = 0;
  uint64_t compiles = 0;
  uint64_t compile_failures = 0;
  uint64_t workers_started = 0;
};

// What get() does if no worker can be started, unless the Jit is strict.
enum class WithoutWorker { kFail, kCompileInProcess };

// Source to code object, through the cache. Any thread may call any method, and up to
// Options::workers compiles run at once. Creating one looks for no toolchain and starts nothing.
class Jit {
 public:
  explicit Jit(Options options) : options_(std::move(options)), cache_(options_.cache) {}

  cache::Cache& cache() { return cache_; }
  const Toolchain& toolchain(Platform platform);

  // What keys hold on this node: "HIP 6.3.42134" or "NVRTC 13.0". Throws Error(kCompiler) if the
  // node has no HIP runtime, or no NVRTC.
  std::string runtime_version(Platform platform);

  // A node with a CUDA driver but no NVRTC has no version of its own. It takes the entries of any
  // NVRTC, newest first, up to the major version given here.
  void set_cuda_driver_major(int major) { cuda_driver_major_ = major; }

  // The versions that such a node takes, newest first. Empty on any other node.
  std::vector<std::string> borrowable_versions(Platform platform);

  // Throws as runtime_version().
  cache::Key key(const Request& request);

  // Looks in the cache alone.
  std::optional<Code> find(const Request& request);
  bool is_cached(const Request& request) { return find(request).has_value(); }

  // Finds, or compiles and stores, once across threads and processes. Throws Error(kCompiler) with
  // the cause and the compiler's log.
  Code get(const Request& request, WithoutWorker fallback = WithoutWorker::kFail);

  // Compiles afresh, in place of code that the driver rejected.
  Code replace(const Request& request, const Code& rejected);

  // Why find() gives nothing, in one sentence. Slow: it reads the whole cache's descriptions.
  std::string explain_miss(const Request& request);

  // A small value that belongs to a request, such as a tuning result. Bundles carry it. Another
  // process may replace it, so it is read from the store each time.
  std::optional<std::string> find_value(const Request& request, std::string_view label);
  void put_value(const Request& request, std::string_view label, std::string value);

  // Kills the workers. Waiting and later compiles throw Error(kCompiler). It only sets a flag, so
  // a signal handler may call it.
  void cancel() noexcept { cancelled_ = true; }
  bool cancelled() const noexcept { return cancelled_; }

  // Whether get() has had to compile in this process, and has warned of it.
  bool compiled_in_process() const { return warned_in_process_; }

  Counters counters() const;

 private:
  Installation& installation(Platform platform);  // as it was first found
  const RuntimeVersion* assumed(Platform platform) const;
  bool borrows_version(Platform platform);  // whether this node takes the entries of any NVRTC
  std::optional<cache::Hit> look_up(const Request& request, const cache::Key& content);
  std::optional<Code> find(const Request& request, const cache::Key& content);
  void require_compiler(const Request& request);
  Code compile_and_store(const Request& request, const cache::Key& content, WithoutWorker fallback);
  // The reply, and whether a worker gave it.
  std::pair<Reply, bool> compile(Installation& tools, const Request& request,
                                 WithoutWorker fallback);

  const Options options_;
  cache::Cache cache_;
  std::atomic<bool> cancelled_ = false;
  std::atomic<bool> warned_in_process_ = false;
  std::atomic<int> compiling_ = 0;  // threads
  std::atomic<int> cuda_driver_major_ = 0;
  std::atomic<uint64_t> memory_hits_ = 0, store_hits_ = 0, bundle_hits_ = 0;
  std::atomic<uint64_t> compiles_ = 0, compile_failures_ = 0, workers_started_ = 0;
  std::array<Lazy<std::unique_ptr<Installation>>, 2> installations_;
};

}  // namespace attnjit::jit
