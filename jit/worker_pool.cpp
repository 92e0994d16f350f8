#include "jit/worker_pool.hpp"

#include <algorithm>
#include <thread>

#include "jit/jit.hpp"
#include "support/dynamic_library.hpp"
#include "support/env.hpp"
#include "support/file.hpp"
#include "support/limits.hpp"
#include "support/log.hpp"
#include "support/process.hpp"
#include "support/scratch_folder.hpp"

namespace attnjit::jit {
namespace {

namespace fs = std::filesystem;
using namespace std::chrono_literals;
using Outcome = ChildProcess::Outcome;

// The compilers leak a little with every program.
constexpr int kOrdersPerWorker = 200;

// Many variables change what the compilers make, and none is in the key, so only those that find
// programs, libraries and GPUs are passed on.
std::vector<std::string> worker_environment(const fs::path& scratch) {
  std::vector<std::string> variables{"TMPDIR=" + scratch.string(), "HOME=" + scratch.string(),
                                     "AMD_COMGR_CACHE=0", "CUDA_CACHE_DISABLE=1"};
  for (const char* name :
       {"PATH", "LD_LIBRARY_PATH", "ROCR_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES"}) {
    if (const auto value = get_env(name)) variables.push_back(fmt::format("{}={}", name, *value));
  }
  return variables;
}

struct Attempt {
  Reply reply;
  Outcome outcome;
};

Attempt attempt(ChildProcess& worker, std::string_view order, const Context& context) {
  const auto complete = [](std::string_view reply) {
    return reply.size() >= kMessagePrefixBytes && reply.size() >= message_size(reply);
  };
  ChildProcess::Exchange exchange{.request = order,
                                  .complete = complete,
                                  .cancelled = [&] { return context.cancelled.load(); },
                                  .timeout = context.options.timeout,
                                  .output_limit = kMaxLogBytes};
  Attempt result;
  try {
    result.outcome = worker.exchange(exchange);
    if (result.outcome == Outcome::kReplied) {
      result.reply = decode_reply(exchange.reply);
    } else if (result.outcome == Outcome::kEnded) {
      result.reply.error = "the compiler " + worker.finish(1s).description;
      result.reply.crashed = true;
    } else {
      result.reply.error = fmt::format(
          "the compiler did not finish in {:g} s; ATTNJIT_COMPILE_TIMEOUT sets this limit",
          std::chrono::duration<double>(exchange.timeout).count());
    }
  } catch (const Error& garbled) {
    result = {{.error = garbled.what()}, Outcome::kEnded};
  }
  result.reply.log += exchange.output;
  return result;
}

// As LLVM and the C++ library report a thread that could not be started.
bool lacked_a_thread(const Reply& reply) {
  return reply.crashed && reply.log.find("Resource temporarily unavailable") != std::string::npos;
}

[[noreturn]] void fail_cancelled() { fail(ErrorCode::kCompiler, "the compile was cancelled"); }

}  // namespace

fs::path default_worker() {
  const fs::path folder = own_binary().parent_path();
  for (const char* relative : {".", ATTNJIT_LIB_TO_BIN, "../bin"}) {
    const fs::path program = (folder / relative / "attnjit-worker").lexically_normal();
    if (file_status(program)) return program;
  }
  return (folder / ATTNJIT_LIB_TO_BIN / "attnjit-worker").lexically_normal();
}

struct WorkerPool::Worker {
  Worker(const fs::path& program, const Toolchain& toolchain)
      : process(worker_command(program, scratch.path(), toolchain),
                worker_environment(scratch.path())) {}

  ScratchFolder scratch;  // a compiler that crashes leaves files behind
  ChildProcess process;
  int orders = 0;
  int limit = 0;  // the pool's, when it was last taken
  std::thread::id last_user;
};

WorkerPool::WorkerPool(Toolchain toolchain, const Context& context)
    : toolchain_(std::move(toolchain)),
      context_(context),
      program_(context.options.worker.empty() ? default_worker() : context.options.worker),
      limit_(affordable_compiles(context.options.workers)) {}

WorkerPool::~WorkerPool() = default;

Reply WorkerPool::run(std::string_view order) {
  for (bool fresh = false;; fresh = true) {
    std::unique_ptr<Worker> worker = acquire(fresh);
    const bool reused = worker->orders++ > 0;
    Attempt result;
    try {
      result = attempt(worker->process, order, context_);
    } catch (...) {
      release(nullptr);
      throw;
    }
    Reply& reply = result.reply;
    const bool cramped = !reply.error.empty() && !worker->scratch.has_room();
    if (cramped) {
      reply.log += fmt::format("\nThe temporary folder {} is gone or nearly full: set TMPDIR",
                               worker->scratch.path().string());
    }
    // Asking for the version starts the HIP runtime, which then holds on to the GPUs.
    const bool keep = result.outcome == Outcome::kReplied && worker->orders < kOrdersPerWorker &&
                      order != encode_version_order() && !cramped;
    const bool crowded = lacked_a_thread(reply) && worker->limit > 1;
    if (crowded) make_room(worker->limit);
    if (!keep) worker.reset();
    release(std::move(worker));
    if (result.outcome == Outcome::kCancelled) fail_cancelled();
    // A used worker may have left when idle, or have been harmed by an earlier order.
    const bool worn = result.outcome == Outcome::kEnded && reused;
    const bool may_move = cramped && !fresh && result.outcome != Outcome::kTimedOut;
    if (worn || crowded || may_move) continue;
    reply.log.erase(reply.log.find_last_not_of(" \n") + 1);
    return std::move(reply);
  }
}

void WorkerPool::make_room(int failed_limit) {
  const std::lock_guard lock(mutex_);
  const int others = busy_ - 1 + static_cast<int>(idle_.size());
  idle_.clear();
  limit_ = std::clamp(std::min(others, failed_limit - 1), 1, limit_);
}

std::unique_ptr<WorkerPool::Worker> WorkerPool::acquire(bool fresh) {
  std::unique_lock lock(mutex_);
  for (;;) {
    if (context_.cancelled) fail_cancelled();
    if (busy_ >= limit_) {
      released_.wait_for(lock, 20ms);  // cancel() cannot notify from a signal handler
      continue;
    }
    if (fresh && !idle_.empty()) idle_.pop_back();
    try {
      if (fresh || idle_.empty()) {
        idle_.push_back(std::make_unique<Worker>(program_, toolchain_));
        if (context_.options.low_priority) idle_.back()->process.lower_priority();
        ++context_.workers_started;
        log(LogLevel::kDebug, "started {}", program_.string());
      }
    } catch (const Error& error) {
      const int alive = busy_ + static_cast<int>(idle_.size());
      if (alive == 0) throw WorkerUnavailable(error.what());
      if (!std::exchange(warned_, true)) {
        log(LogLevel::kWarn, "{}; going on with fewer compile workers", error.what());
      }
      limit_ = alive;
      fresh = false;
      continue;
    }
    // A thread's own last worker has the bitcode that its next source is likely to share.
    const std::thread::id user = std::this_thread::get_id();
    const auto own = std::ranges::find(idle_, user, &Worker::last_user);
    if (!fresh && own != idle_.end()) std::swap(*own, idle_.back());
    std::unique_ptr<Worker> worker = std::move(idle_.back());
    worker->last_user = user;
    worker->limit = limit_;
    idle_.pop_back();
    ++busy_;
    return worker;
  }
}

void WorkerPool::release(std::unique_ptr<Worker> worker) {
  const std::lock_guard lock(mutex_);
  --busy_;
  if (worker) idle_.push_back(std::move(worker));
  released_.notify_one();
}

}  // namespace attnjit::jit
