#include "prewarm/warm.hpp"

#include <algorithm>
#include <atomic>
#include <exception>
#include <map>
#include <mutex>
#include <set>

#include "prewarm/queue.hpp"
#include "runtime/requests.hpp"
#include "runtime/usage.hpp"
#include "support/env.hpp"
#include "support/error.hpp"
#include "support/threads.hpp"

namespace attnjit::prewarm {
namespace {

using templates::Target;
using templates::Variant;

// This many failures in a row mean that the compiler cannot serve the target at all.
constexpr int kFailuresToGiveUp = 3;

class Warmer {
 public:
  Warmer(jit::Jit& jit, int threads, const Listener& listener)
      : jit_(jit), threads_(threads), listener_(listener) {}

  void warm(const std::vector<Variant>& kernels) {
    Queue queue(kernels);
    listener_.progress(0);
    on_threads(std::ssize(kernels), [&] {
      Queue::Group* group = nullptr;
      while (const Variant* kernel = jit_.cancelled() ? nullptr : queue.take(group)) {
        if (skip(*kernel)) continue;
        compile([&] { return request_with_fallback(*kernel); },
                [&] { failures_in_a_row_[kernel->target] = 0; },
                [&](const char* message) { report(*kernel, message); });
      }
    });
  }

  void warm(const Sources& sources) {
    std::atomic<int64_t> next = 0;
    on_threads(sources.size(), [&] {
      for (int64_t i = 0; !jit_.cancelled() && (i = next++) < sources.size();) {
        compile([&] { return sources.request(i); }, [] {}, listener_.failure);
      }
    });
  }

  Tally tally;

 private:
  // The tuned tile's. Another model of GPU takes the built-in one, and has nothing to stand in for
  // that of a generic kernel.
  jit::Request request_with_fallback(const Variant& kernel) {
    runtime::Resolved resolved = runtime::resolve(jit_, kernel);
    if (kernel.generic() && resolved.variant != kernel)
      runtime::note_use(jit_.get(runtime::request_for(kernel)));
    return std::move(resolved.request);
  }

  // The first exception cancels the other threads' compiles, and is thrown when all have stopped.
  void on_threads(int64_t most, const std::function<void()>& work) {
    std::exception_ptr fatal;
    const auto guarded = [&] {
      try {
        work();
      } catch (...) {
        const std::lock_guard lock(mutex_);
        if (!fatal) fatal = std::current_exception();
        jit_.cancel();
      }
    };
    run_on_compile_threads(std::min<int64_t>(threads_, most), guarded, listener_.warning);
    if (fatal) std::rethrow_exception(fatal);
  }

  // `succeeded` and `failed` run with the mutex held.
  void compile(const auto& make_request, const auto& succeeded, const auto& failed) try {
    const jit::Code code = jit_.get(make_request());
    runtime::note_use(code);
    const std::lock_guard lock(mutex_);
    succeeded();
    advance(code.origin == jit::Origin::kCompiled ? tally.compiled : tally.cached);
  } catch (const Error& error) {
    if (error.code() != ErrorCode::kCompiler) throw;
    if (jit_.cancelled()) return;
    const std::lock_guard lock(mutex_);
    failed(error.what());
    advance(tally.failed);
  }

  bool skip(const Variant& kernel) {
    const std::lock_guard lock(mutex_);
    if (!given_up_.contains(kernel.target)) return false;
    advance(tally.failed);
    return true;
  }

  void report(const Variant& kernel, const std::string& message) {
    if (given_up_.contains(kernel.target)) return;
    if (messages_.insert(message).second) listener_.failure(message);
    if (++failures_in_a_row_[kernel.target] < kFailuresToGiveUp) return;
    given_up_.insert(kernel.target);
    listener_.failure(fmt::format("giving up on {} after {} failures in a row", kernel.target->name,
                                  kFailuresToGiveUp));
  }

  void advance(int64_t& count) {
    ++count;
    listener_.progress(tally.cached + tally.compiled + tally.failed);
  }

  jit::Jit& jit_;
  int threads_;
  const Listener& listener_;

  std::mutex mutex_;  // guards the tally and the rest
  std::map<const Target*, int> failures_in_a_row_;
  std::set<const Target*> given_up_;
  std::set<std::string> messages_;
};

bool is_at_hand(jit::Jit& jit, const Variant& kernel, Tiles wanted) {
  const auto has = [](const std::optional<jit::Code>& code) {
    if (code) runtime::note_use(*code);
    return code.has_value();
  };
  if (wanted == Tiles::kAny) return has(runtime::find_code(jit, kernel));
  const runtime::Resolved resolved = runtime::resolve(jit, kernel);
  const bool has_fallback = kernel.generic() && resolved.variant != kernel;
  return has(jit.find(resolved.request)) &&
         (!has_fallback || has(jit.find(runtime::request_for(kernel))));
}

}  // namespace

std::vector<Variant> find_missing(jit::Jit& jit, const std::vector<Variant>& kernels,
                                  Tiles wanted) {
  std::vector<Variant> missing;
  std::set<const Target*> without_toolchain;
  for (const Variant& kernel : kernels) {
    try {
      const bool known = !jit.cancelled() && !without_toolchain.contains(kernel.target);
      if (known && is_at_hand(jit, kernel, wanted)) continue;
    } catch (const Error& error) {
      // With no runtime there is no key. Whoever wants the kernel next is told why.
      if (error.code() != ErrorCode::kCompiler) throw;
      without_toolchain.insert(kernel.target);
    }
    missing.push_back(kernel);
  }
  return missing;
}

Tally warm(jit::Jit& jit, const std::vector<Variant>& kernels, const Sources& sources, int threads,
           const Listener& listener) {
  std::vector<Variant> possible;
  std::set<jit::Platform> without_compiler;
  for (const Variant& kernel : kernels) {
    const jit::Toolchain& toolchain = jit.toolchain(jit::platform_of(kernel.target->name));
    if (!toolchain.compiler.empty()) {
      possible.push_back(kernel);
    } else if (without_compiler.insert(toolchain.platform).second) {
      listener.failure(jit::no_compiler_message(toolchain));
    }
  }
  Warmer warmer(jit, threads, listener);
  warmer.warm(possible);
  warmer.tally.failed += std::ssize(kernels) - std::ssize(possible);
  warmer.warm(sources);
  return warmer.tally;
}

std::optional<std::string> why_unknown(jit::Jit& jit, jit::Platform platform) {
  try {
    if (jit.borrowable_versions(platform).empty()) jit.runtime_version(platform);
    return std::nullopt;
  } catch (const Error& error) {
    if (error.code() != ErrorCode::kCompiler) throw;
    const std::string& problem = jit.toolchain(platform).problem;
    return fmt::format(
        "cannot tell which kernels are cached: {}. Pass the nodes' version, as in --runtime {}; "
        "`attnjit doctor` shows it there",
        problem.empty() ? error.what() : problem,
        platform == jit::Platform::kHip ? "7.2.53211" : "13.0");
  }
}

Estimate estimate(const std::vector<Variant>& kernels, int threads) {
  // Means for one kernel of the openfold3 preset, on one core of a cloud machine.
  constexpr Estimate kAmd = {0.4, 8000};
  constexpr Estimate kNvidia = {0.8, 14000};
  Estimate total;
  for (const Variant& kernel : kernels) {
    const Estimate& each = kernel.target->vendor == templates::Vendor::kAmd ? kAmd : kNvidia;
    total.seconds += each.seconds;
    total.bytes += each.bytes;
  }
  const int64_t at_once = std::min<int64_t>(std::min(threads, usable_cores()), std::ssize(kernels));
  total.seconds /= static_cast<double>(std::max<int64_t>(at_once, 1));
  return total;
}

}  // namespace attnjit::prewarm
