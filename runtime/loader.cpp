#include "runtime/loader.hpp"

#include <algorithm>
#include <future>

#include "runtime/usage.hpp"
#include "support/log.hpp"
#include "templates/plan.hpp"
#include "templates/source.hpp"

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

bool spills_more(std::string_view code_object, const Kernel& than) {
  const uint32_t bytes = scratch_bytes(code_object);
  return bytes > 0 && bytes > scratch_bytes({than.module.image.data(), than.module.image.size()});
}

Loader::Loader(const Device& device, std::string version, jit::Jit& jit, Background& background,
               size_t max_exact)
    : device_(device),
      version_(std::move(version)),
      jit_(jit),
      background_(background),
      max_exact_(max_exact),
      has_compiler_(!jit.toolchain(device.driver().platform()).compiler.empty()) {}

Resolved Loader::tuned(jit::Jit& jit, const Variant& variant) const {
  return resolve(jit, variant, device_.model(), version_);
}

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
        jit_.explain_miss(tuned(jit_, variant).request));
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
  if (!compile_later || !has_compiler_) return;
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
  const Resolved resolved = tuned(jit_, variant);
  const std::optional<jit::Code> code = jit_.find(resolved.request);
  const bool is_tuned = resolved.variant != variant;
  try {
    // The tile may have won at another length of its range, or on another node.
    if (is_tuned && (!code || scratch_bytes(code->bytes()) > 0)) {
      const bool may_compile = policy != OnMiss::kNever && has_compiler_;
      const Resolved built_in{variant, request_for(variant, version_)};
      const std::optional<jit::Code> other = jit_.find(built_in.request);
      if (!other && may_compile) return nullptr;
      if (other && (!code || scratch_bytes(other->bytes()) < scratch_bytes(code->bytes()))) {
        const Kernel* kernel = install(variant, built_in, *other);
        if (kernel != nullptr && !code && may_compile) bring_tuned_tile(variant, resolved);
        return kernel;
      }
    }
    return code ? install(variant, resolved, *code) : nullptr;
  } catch (const Error& error) {
    const bool is_rejection = error.code() == ErrorCode::kCompiler ||
                              (is_tuned && error.code() == ErrorCode::kUnsupported);
    if (!is_rejection) throw;
    log_message(LogLevel::kInfo, error.what());
    return nullptr;  // compile_and_install() deals with it
  }
}

// The built-in tile serves meanwhile, so a failure costs only speed.
void Loader::bring_tuned_tile(const Variant& variant, const Resolved& tuned) {
  const auto bring = [this, variant, tuned](jit::Jit& jit) {
    try {
      const jit::Code code = jit.get(tuned.request);
      if (spills_more(code.bytes(), *find(variant))) return;
      serve(variant, load_tile(variant, tuned.variant.tile, code), code);
    } catch (const std::exception& error) {
      log_message(LogLevel::kInfo, error.what());
    }
  };
  suppress<std::system_error>([&] { background_.add(bring); });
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
                                  : jit.explain_miss(tuned(jit, variant).request);
    const std::lock_guard lock(slot.loading);
    slot.failure.emplace(error.code(), cause);
    slot.next_compile =
        start + std::max<Clock::duration>(kShortestPause, kPauseFactor * (Clock::now() - start));
    throw Error(*slot.failure);
  }
}

const Kernel* Loader::compile_and_install(jit::Jit& jit, const Variant& variant) {
  // Only a kernel that nothing can stand in for is worth running a compiler in the host for.
  const auto get = [&](const Resolved& resolved) {
    return jit.get(resolved.request, variant.generic() ? jit::WithoutWorker::kCompileInProcess
                                                       : jit::WithoutWorker::kFail);
  };
  const Resolved resolved = tuned(jit, variant), built_in{variant, request_for(variant, version_)};
  if (resolved.variant != variant) {
    try {
      const jit::Code code = get(resolved);
      const uint32_t scratch = scratch_bytes(code.bytes());
      if (scratch == 0 || scratch <= scratch_bytes(get(built_in).bytes()))
        return install_or_replace(jit, variant, resolved, code);
    } catch (const Error& error) {
      if (error.code() == ErrorCode::kDevice || jit.cancelled()) throw;
      log(LogLevel::kInfo, "going back to the built-in tile: {}", error.what());
    }
  }
  return install_or_replace(jit, variant, built_in, get(built_in));
}

const Kernel* Loader::install_or_replace(jit::Jit& jit, const Variant& variant,
                                         const Resolved& resolved, jit::Code code) {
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
  if (!slot.own.empty()) return slot.serving;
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
  const Kernel* own = &slot.own.emplace_back(std::move(kernel));
  ++loaded_modules_;
  slot.serving.store(own, std::memory_order_release);
  ++arrivals_;
  return own;
}

const Kernel& Loader::load_tile(const Variant& variant, const templates::Tile& tile,
                                const jit::Code& code) {
  Variant other = variant;
  other.tile = tile;
  Slot& slot = slots_.insert(variant).first;
  const std::lock_guard lock(slot.loading);
  const auto loaded = std::ranges::find(slot.own, other, &Kernel::variant);
  if (loaded != slot.own.end()) return *loaded;
  slot.own.push_back({other, device_.load(code.bytes(), kernel_name(other), other)});
  ++loaded_modules_;
  return slot.own.back();
}

void Loader::serve(const Variant& variant, const Kernel& kernel, const jit::Code& code) {
  note_use(code);
  slots_.insert(variant).first.serving.store(&kernel, std::memory_order_release);
  revise();
}

void Loader::warn_once(std::string_view cause) {
  const bool told = warned_.exchange(true) || jit_.compiled_in_process();
  log(told ? LogLevel::kInfo : LogLevel::kWarn, "falling back on generic variants: {}", cause);
}

}  // namespace attnjit::runtime
