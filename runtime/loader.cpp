#include "runtime/loader.hpp"

#include <future>

#include "runtime/usage.hpp"
#include "support/log.hpp"
#include "templates/plan.hpp"

namespace attnjit::runtime {
namespace {

using templates::Variant;

// Lengths that only a generic kernel serves are remembered too, so as to ask the cache once.
constexpr size_t kMaxSlots = 1 << 16;

// A host that falls back on its own code calls again at once. A compile that has failed is tried
// again only after a pause, so that a hung compiler takes 1% of its time, and a full disk that has
// been cleared does not cost it the kernel for good. The cache is still asked on every call.
constexpr std::chrono::minutes kShortestPause{1};
constexpr int kPauseFactor = 100;

// Runs work(i) for every i below `count` at once. Rethrows the first failure when all are done.
template <typename Work>
void in_parallel(size_t count, const Work& work) {
  std::vector<std::future<void>> results;
  for (size_t i = 0; i < count; ++i) {
    try {
      results.push_back(std::async(i == 0 ? std::launch::deferred : std::launch::async, work, i));
    } catch (const std::system_error&) {
      results.push_back(std::async(std::launch::deferred, work, i));  // at the process limit
    }
  }
  for (const std::future<void>& result : results) result.wait();
  for (std::future<void>& result : results) result.get();
}

}  // namespace

Loader::Loader(const Device& device, std::string version, jit::Jit& jit, Background& background,
               size_t max_exact)
    : device_(device),
      version_(std::move(version)),
      jit_(jit),
      background_(background),
      max_exact_(max_exact) {}

bool Loader::full() const {
  return exact_modules_.load(std::memory_order_relaxed) >= max_exact_ || slots_.size() >= kMaxSlots;
}

const Kernel* Loader::find(const Variant& variant) {
  if (const Slot* slot = slots_.find(variant)) {
    if (const Kernel* kernel = slot->serving.load(std::memory_order_acquire)) return kernel;
  }
  return !variant.generic() && full() ? find(generic_of(variant)) : nullptr;
}

const Kernel* Loader::find_own(const Variant& variant) {
  const Kernel* kernel = find(variant);
  return kernel != nullptr && kernel->variant.generic() == variant.generic() ? kernel : nullptr;
}

void Loader::load(std::span<const Variant> variants, OnMiss policy) {
  std::vector<Variant> missing;
  for (const Variant& variant : variants) {
    if (!load_without_waiting(variant, policy)) missing.push_back(variant);
  }
  if (policy == OnMiss::kNever) {
    for (const Variant& variant : missing) load_waiting(variant, policy);
  } else {
    in_parallel(missing.size(), [&](size_t i) { load_waiting(missing[i], policy); });
  }
}

bool Loader::load_without_waiting(const Variant& variant, OnMiss policy) {
  if (load_cached(variant, policy) != nullptr) return true;
  if (variant.generic() || (policy == OnMiss::kBlock && !full())) return false;
  const Kernel* generic = load_cached(generic_of(variant), policy);
  if (generic == nullptr) return false;
  // The compile explains its own miss.
  if (policy == OnMiss::kNever && !full() && log_enabled(LogLevel::kInfo)) {
    log(LogLevel::kInfo, "{}; the generic variant serves",
        jit_.explain_miss(resolve(jit_, variant, version_).request));
  }
  stand_in(variant, *generic, policy == OnMiss::kBackground);
  return true;
}

void Loader::load_waiting(const Variant& variant, OnMiss policy) {
  std::string failure;
  if (!variant.generic() && policy == OnMiss::kBlock) {
    failure = try_exact(jit_, variant);
    if (find_own(variant) != nullptr) return;
  }
  const Kernel* generic = load_compiled(jit_, generic_of(variant));
  if (!failure.empty()) warn_once(failure);  // or the generic variant's error has said it all
  if (!variant.generic()) stand_in(variant, *generic, policy == OnMiss::kBackground);
}

void Loader::stand_in(const Variant& exact, const Kernel& generic, bool compile_later) {
  if (full()) return;
  const Kernel* none = nullptr;
  if (!slots_.insert(exact).first.serving.compare_exchange_strong(none, &generic)) return;
  if (!compile_later || jit_.toolchain(device_.driver().platform()).compiler.empty()) return;
  try {
    background_.add([this, exact](jit::Jit& jit) {
      if (const std::string failure = try_exact(jit, exact); !failure.empty()) warn_once(failure);
    });
  } catch (const std::system_error& error) {
    warn_once(fmt::format("cannot start a thread to compile on: {}", error.what()));
  }
}

// Gives the cause of a failure, which costs only speed: the generic variant gives the same bits.
std::string Loader::try_exact(jit::Jit& jit, const Variant& exact) {
  try {
    if (!full()) load_compiled(jit, exact);
  } catch (const std::exception& error) {
    if (!jit.cancelled()) return error.what();
  }
  return {};
}

const Kernel* Loader::load_cached(const Variant& variant, OnMiss policy) {
  if (const Kernel* kernel = find_own(variant)) return kernel;
  if (!variant.generic() && full()) return nullptr;
  Resolved resolved = resolve(jit_, variant, version_);
  std::optional<jit::Code> code = jit_.find(resolved.request);
  // A bundle may hold a tuning result without its kernel, which this node cannot make.
  if (!code && resolved.variant != variant &&
      (policy == OnMiss::kNever || jit_.toolchain(device_.driver().platform()).compiler.empty())) {
    resolved = {variant, request_for(variant, version_)};
    code = jit_.find(resolved.request);
  }
  try {
    return code ? install(variant, resolved, *code) : nullptr;
  } catch (const RejectedCode& rejection) {
    log_message(LogLevel::kInfo, rejection.what());
    return nullptr;  // compile_and_install() deals with it
  }
}

const Kernel* Loader::load_compiled(jit::Jit& jit, const Variant& variant) {
  if (const Kernel* kernel = find_own(variant)) return kernel;
  Slot& slot = slots_.insert(variant).first;
  const Clock::time_point start = Clock::now();
  if (const std::lock_guard lock(slot.loading); slot.failure && start < slot.next_compile) {
    throw Error(*slot.failure);
  }
  try {
    return compile_and_install(jit, variant);
  } catch (const Error& error) {
    if (error.code() != ErrorCode::kCompiler && error.code() != ErrorCode::kNotCached) throw;
    // The dispatcher adds advice to a miss, since only it knows the call.
    const std::string cause = error.code() == ErrorCode::kCompiler
                                  ? error.what()
                                  : jit.explain_miss(resolve(jit, variant, version_).request);
    const std::lock_guard lock(slot.loading);
    slot.failure.emplace(error.code(), cause);
    slot.next_compile =
        start + std::max<Clock::duration>(kShortestPause, kPauseFactor * (Clock::now() - start));
    throw Error(*slot.failure);
  }
}

const Kernel* Loader::compile_and_install(jit::Jit& jit, const Variant& variant) {
  const Resolved resolved = resolve(jit, variant, version_);
  // Only a kernel that nothing can stand in for is worth running a compiler in the host for.
  jit::Code code =
      jit.get(resolved.request, variant.generic() ? jit::WithoutWorker::kCompileInProcess
                                                  : jit::WithoutWorker::kFail);
  std::string first_rejection;
  try {
    return install(variant, resolved, code);
  } catch (const RejectedCode& rejection) {
    first_rejection = rejection.what();
    try {
      code = jit.replace(resolved.request, code);
    } catch (const Error& error) {
      fail(ErrorCode::kCompiler, "{}, and it cannot be compiled again. {}", rejection.what(),
           error.what());
    }
  }
  try {
    const Kernel* kernel = install(variant, resolved, code);
    log(LogLevel::kWarn, "{}; compiled it again", first_rejection);
    return kernel;
  } catch (const RejectedCode& rejection) {
    fail(ErrorCode::kCompiler, "{}. It was just compiled under {}: is the driver older than that?",
         rejection.what(), code.entry->description.runtime);
  }
}

// Gives null for an exact variant that there is no room for.
const Kernel* Loader::install(const Variant& variant, const Resolved& resolved,
                              const jit::Code& code) {
  Slot& slot = slots_.insert(variant).first;
  const std::lock_guard lock(slot.loading);
  if (slot.own) return &*slot.own;
  Kernel kernel{resolved.variant,
                device_.load(code.bytes(), resolved.request.name, resolved.variant)};
  if (!variant.generic()) {
    const size_t earlier = exact_modules_++;
    if (earlier >= max_exact_) return nullptr;  // another thread took the last place
    if (earlier + 1 == max_exact_) {
      log(LogLevel::kInfo, "ATTNJIT_MAX_MODULES is reached; generic variants serve new lengths");
    }
  }
  note_use(code);
  slot.own = std::move(kernel);
  ++loaded_modules_;
  slot.serving.store(&*slot.own, std::memory_order_release);
  ++arrivals_;
  return &*slot.own;
}

void Loader::warn_once(std::string_view cause) {
  const bool told = warned_.exchange(true) || jit_.compiled_in_process();
  log(told ? LogLevel::kInfo : LogLevel::kWarn, "falling back on generic variants: {}", cause);
}

}  // namespace attnjit::runtime
