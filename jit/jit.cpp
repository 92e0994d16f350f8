#include "jit/jit.hpp"

#include <algorithm>
#include <array>
#include <atomic>
#include <mutex>

#include "jit/compiler.hpp"
#include "jit/worker_pool.hpp"
#include "support/env.hpp"
#include "support/file.hpp"
#include "support/log.hpp"

namespace attnjit::jit {
namespace {

namespace fs = std::filesystem;

// Of the versions that a node without NVRTC looks for.
constexpr int kHighestNvrtcMinor = 15;

// A value made by the first caller that succeeds. std::call_once would do, but it can hang after an
// exception where the C++ runtime is linked statically.
template <typename T>
class Lazy {
 public:
  template <typename Make>
  T& get(Make make) {
    if (!ready_.load(std::memory_order_acquire)) {
      const std::lock_guard lock(mutex_);
      if (!value_) value_.emplace(make());
      ready_.store(true, std::memory_order_release);
    }
    return *value_;
  }

 private:
  std::atomic<bool> ready_ = false;
  std::mutex mutex_;
  std::optional<T> value_;
};

cache::Description describe(const Request& request, std::string version, std::string compiler) {
  return {.name = request.name,
          .target = request.target,
          .runtime = std::move(version),
          .compiler = std::move(compiler),
          .parts = request.parts ? request.parts() : std::vector<cache::Part>()};
}

cache::Key value_digest(const cache::Key& content, std::string_view label) {
  return cache::Hasher().add(content).add(label).finish();
}

// What this version's compiler is given. The key stays that of `request`, since it has the version.
Request adapted(Request request, const RuntimeVersion& version) {
  // Before 6.3 hiprtc does not know the option, and always reads its own header.
  if (version.platform == Platform::kHip &&
      std::pair(version.major, version.minor) < std::pair(6, 3)) {
    std::erase(request.options, "--hiprtc-no-builtin-header");
  }
  return request;
}

std::string trimmed(std::string text) {
  text.erase(text.find_last_not_of(" \n") + 1);
  return text;
}

}  // namespace

Options Options::from_environment(const fs::path& cache_dir, bool strict) {
  Options options;
  options.cache = cache::Options::from_environment(
      [](const std::string& message) { log_message(LogLevel::kWarn, message); });
  if (!cache_dir.empty()) options.cache.directory = cache_dir;
  options.cache.must_store = strict;
  options.workers = usable_cores();
  options.timeout = std::chrono::seconds(get_env_integer("ATTNJIT_COMPILE_TIMEOUT", 300, 1, 86400));
  return options;
}

class Jit::Impl {
 public:
  explicit Impl(Options given) : options(std::move(given)), cache(options.cache) {}

  const Toolchain& toolchain(Platform platform) {
    return state(platform).toolchain.get([&] {
      Toolchain found = find_toolchain(platform, options.toolchain_path);
      log(LogLevel::kDebug, "{}: {}", compiler_name(platform),
          found.compiler.empty() ? found.problem : found.compiler.string());
      return found;
    });
  }

  const RuntimeVersion* assumed(Platform platform) const {
    const auto found =
        std::ranges::find(options.assumed_runtimes, platform, &RuntimeVersion::platform);
    return found == options.assumed_runtimes.end() ? nullptr : &*found;
  }

  const std::string& version(Platform platform) {
    if (const RuntimeVersion* other = assumed(platform)) return other->name;
    return state(platform).version.get([&] { return find_version(platform); });
  }

  const std::string& fingerprint(Platform platform) {
    return state(platform).fingerprint.get([&] {
      if (assumed(platform) || toolchain(platform).compiler.empty()) return std::string();
      cache::Hasher hasher;
      try {
        for (const fs::path& file : compiler_files(toolchain(platform)))
          hasher.add(cache.fingerprint(file));
      } catch (const Error& error) {
        // Such a compiler cannot be loaded either, so it is as good as none.
        log(LogLevel::kInfo, "cannot fingerprint the compiler: {}", error.what());
        return std::string();
      }
      return hasher.finish().hex();
    });
  }

  // Whether this node takes the entries of any NVRTC.
  bool borrows_version(Platform platform) {
    return platform == Platform::kCuda && cuda_driver_major != 0 && !assumed(platform) &&
           toolchain(platform).compiler.empty();
  }

  std::vector<std::string> borrowable_versions(Platform platform) {
    std::vector<std::string> versions;
    if (!borrows_version(platform)) return versions;
    for (int major = cuda_driver_major; major >= kOldestNvrtcMajor; --major) {
      for (int minor = kHighestNvrtcMinor; minor >= 0; --minor) {
        versions.push_back(fmt::format("NVRTC {}.{}", major, minor));
      }
    }
    return versions;
  }

  std::optional<cache::Hit> look_up(const Request& request, const cache::Key& content) {
    const Platform platform = platform_of(request.target);
    if (!borrows_version(platform)) {
      return cache.find(make_key(content, version(platform)), [&](const cache::Entry& entry) {
        if (entry.imported || entry.description.kind != cache::Kind::kCode) return true;
        const std::string& current = fingerprint(platform);
        return current.empty() || entry.description.compiler == current;
      });
    }
    if (!request.borrowed_version.empty()) {
      return cache.find(make_key(content, request.borrowed_version));
    }
    for (const std::string& version : borrowable_versions(platform)) {
      if (auto hit = cache.find(make_key(content, version))) return hit;
    }
    return std::nullopt;
  }

  std::optional<Code> find(const Request& request, const cache::Key& content) {
    const auto hit = look_up(request, content);
    if (!hit) return std::nullopt;
    const auto found = [&](std::atomic<uint64_t>& counter, Origin origin, std::string_view place) {
      ++counter;
      log(LogLevel::kDebug, "found {} for {} in {}", request.name, request.target, place);
      return Code{hit->entry, origin};
    };
    if (hit->layer == cache::Layer::kMemory) return found(memory_hits, Origin::kMemory, "memory");
    if (hit->layer == cache::Layer::kStore) return found(store_hits, Origin::kStore, "the store");
    return found(bundle_hits, Origin::kBundle, "a bundle");
  }

  std::string explain_miss(const Request& request) {
    const Platform platform = platform_of(request.target);
    std::string wanted = borrows_version(platform) ? request.borrowed_version : version(platform);
    if (wanted.empty()) wanted = fmt::format("NVRTC {} or earlier", cuda_driver_major.load());
    const auto miss = cache.explain_miss(describe(request, wanted, fingerprint(platform)));
    return fmt::format("no kernel {} for {} under {}: {}", request.name, request.target, wanted,
                       miss ? miss->message() : "the cache holds no kernels");
  }

  void require_compiler(const Request& request) {
    if (!options.may_compile) {
      fail(ErrorCode::kNotCached,
           "{}. The miss policy is `never`: run `attnjit prewarm --arch {}` with this toolchain",
           explain_miss(request), request.target);
    }
    const Platform platform = platform_of(request.target);
    if (assumed(platform)) fail(ErrorCode::kNotCached, "{}", explain_miss(request));
    const Toolchain& tools = toolchain(platform);
    if (tools.compiler.empty()) {
      fail(ErrorCode::kCompiler, "{}. {}", explain_miss(request), no_compiler_message(tools));
    }
  }

  Code compile_and_store(const Request& request, const cache::Key& key, WithoutWorker fallback) {
    const Platform platform = platform_of(request.target);
    const auto start = std::chrono::steady_clock::now();
    const Request order = adapted(request, parse_runtime_version(version(platform)));
    Reply reply;
    bool in_worker = true;
    try {
      reply = compile_in_worker(order);
    } catch (const WorkerUnavailable& error) {
      if (fallback == WithoutWorker::kFail || options.cache.must_store) {
        ++compile_failures;
        throw;
      }
      if (!warned_in_process.exchange(true)) {
        log(LogLevel::kWarn, "{}; compiling in this process, and storing nothing", error.what());
      }
      reply = Compiler(toolchain(platform)).compile(order);
      in_worker = false;
    }
    reply.log = trimmed(std::move(reply.log));
    if (!reply.error.empty()) {
      ++compile_failures;
      fail(ErrorCode::kCompiler, "cannot compile {} for {} under {} ({}): {}{}{}", request.name,
           request.target, version(platform), toolchain(platform).compiler.string(), reply.error,
           reply.log.empty() ? "" : "\n", reply.log);
    }
    ++compiles;
    log(LogLevel::kInfo, "compiled {} for {} in {:.3f} s", request.name, request.target,
        std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count());

    auto entry = std::make_shared<const cache::Entry>(cache::Entry{
        key, describe(request, version(platform), fingerprint(platform)), std::move(reply.result)});
    // The host's environment may have changed the code in ways that the key does not show.
    if (in_worker) cache.put(*entry);
    return {std::move(entry), Origin::kCompiled, std::move(reply.log)};
  }

  const Options options;
  cache::Cache cache;
  std::atomic<bool> cancelled = false;
  std::atomic<bool> warned_in_process = false;
  std::atomic<int> cuda_driver_major = 0;
  std::atomic<uint64_t> memory_hits = 0, store_hits = 0, bundle_hits = 0;
  std::atomic<uint64_t> compiles = 0, compile_failures = 0, workers_started = 0;

 private:
  struct PlatformState {
    Lazy<Toolchain> toolchain;
    Lazy<std::string> version;
    Lazy<std::string> fingerprint;
    Lazy<std::unique_ptr<WorkerPool>> pool;
  };

  PlatformState& state(Platform platform) { return states_[static_cast<size_t>(platform)]; }

  WorkerPool& pool(Platform platform) {
    return *state(platform).pool.get([&] {
      return std::make_unique<WorkerPool>(WorkerPool::Settings{
          options.worker.empty() ? default_worker() : options.worker, toolchain(platform),
          options.workers, options.timeout, &cancelled, &workers_started});
    });
  }

  Reply compile_in_worker(Request request) {
    WorkerPool& workers = pool(platform_of(request.target));
    Reply reply = workers.run(encode_compile_order(request));
    // A comgr that crashes on bitcode may still compile the source whole.
    const size_t marker = request.source.rfind(kLinkMarker);
    if (!reply.crashed || marker == std::string::npos ||
        platform_of(request.target) != Platform::kHip)
      return reply;
    request.source.replace(marker, kLinkMarker.size(), "\n\n");
    return workers.run(encode_compile_order(request));
  }

  // Loading a library to ask it is slow, and a broken one may crash, so a worker asks, once for
  // each file.
  std::string find_version(Platform platform) {
    const Toolchain& tools = toolchain(platform);
    const fs::path& library = platform == Platform::kHip ? tools.runtime : tools.compiler;
    if (library.empty()) fail(ErrorCode::kCompiler, "{}", no_compiler_message(tools));
    if (tools.runtime_loaded) return query_version(tools);
    if (auto named = version_from_file_names(tools)) return *named;

    const FileStatus status = file_status(library).value_or(FileStatus{});
    const std::string memo =
        fmt::format("version {} {} {}", library.string(), status.size, status.modified_ns);
    if (auto known = cache.memo(memo)) return *known;
    const std::string asked = ask_version(tools, library);
    cache.set_memo(memo, asked);
    return asked;
  }

  std::string ask_version(const Toolchain& tools, const fs::path& library) {
    if (!options.may_compile) return query_version(tools);
    Reply reply;
    try {
      reply = pool(tools.platform).run(encode_version_order());
    } catch (const WorkerUnavailable&) {
      return query_version(tools);
    }
    if (reply.error.empty()) return reply.result;
    if (reply.error.find(library) == std::string::npos) {
      reply.error = fmt::format("cannot read the version of {}: {}", library.string(), reply.error);
    }
    fail(ErrorCode::kCompiler, "{}", trimmed(reply.error + "\n" + reply.log));
  }

  std::array<PlatformState, 2> states_;
};

Jit::Jit(Options options) : impl_(std::make_unique<Impl>(std::move(options))) {}
Jit::~Jit() = default;

cache::Cache& Jit::cache() { return impl_->cache; }
const Toolchain& Jit::toolchain(Platform platform) { return impl_->toolchain(platform); }
std::string Jit::runtime_version(Platform platform) { return impl_->version(platform); }
void Jit::set_cuda_driver_major(int major) { impl_->cuda_driver_major = major; }

std::vector<std::string> Jit::borrowable_versions(Platform platform) {
  return impl_->borrowable_versions(platform);
}

cache::Key Jit::key(const Request& request) {
  return make_key(content_digest(request), impl_->version(platform_of(request.target)));
}

std::optional<Code> Jit::find(const Request& request) {
  return find(request, content_digest(request));
}

std::optional<Code> Jit::find(const Request& request, const cache::Key& content) {
  return impl_->find(request, content);
}

Code Jit::get(const Request& request, WithoutWorker fallback) {
  validate(request);
  const cache::Key content = content_digest(request);
  if (auto code = impl_->find(request, content)) return *code;

  impl_->require_compiler(request);
  const std::string& version = impl_->version(platform_of(request.target));
  impl_->cache.check_bundles_fit(request.target, version);
  if (log_enabled(LogLevel::kInfo)) log_message(LogLevel::kInfo, explain_miss(request));

  const cache::Key key = make_key(content, version);
  const cache::KeyLock lock =
      impl_->cache.lock(key, impl_->options.timeout, [this] { return cancelled(); });
  if (auto code = impl_->find(request, content)) return *code;
  return impl_->compile_and_store(request, key, fallback);
}

Code Jit::replace(const Request& request, const Code& rejected) {
  const Toolchain& tools = toolchain(platform_of(request.target));
  // Without a compiler the entry is all there is, and the fault may lie with the driver.
  if (!impl_->options.may_compile) fail(ErrorCode::kNotCached, "The miss policy is `never`");
  if (tools.compiler.empty()) fail(ErrorCode::kCompiler, "{}", no_compiler_message(tools));
  impl_->cache.remove(rejected.key());
  return impl_->compile_and_store(request, key(request), WithoutWorker::kFail);
}

std::string Jit::explain_miss(const Request& request) { return impl_->explain_miss(request); }

std::optional<std::string> Jit::find_value(const Request& request, const cache::Key& content,
                                           std::string_view label) {
  const auto hit = impl_->look_up(request, value_digest(content, label));
  if (!hit) return std::nullopt;
  return hit->entry->bytes;
}

void Jit::put_value(const Request& request, std::string_view label, std::string value) {
  const std::string& version = impl_->version(platform_of(request.target));
  cache::Description description = describe(request, version, "");
  description.kind = cache::Kind::kValue;
  description.name = fmt::format("{} of {}", label, request.name);
  impl_->cache.put({make_key(value_digest(content_digest(request), label), version),
                    std::move(description), std::move(value)});
}

void Jit::cancel() noexcept { impl_->cancelled = true; }
bool Jit::cancelled() const noexcept { return impl_->cancelled; }

bool Jit::compiled_in_process() const { return impl_->warned_in_process; }

Counters Jit::counters() const {
  return {impl_->memory_hits, impl_->store_hits,       impl_->bundle_hits,
          impl_->compiles,    impl_->compile_failures, impl_->workers_started};
}

}  // namespace attnjit::jit
