#include "jit/jit.hpp"

#include <algorithm>

#include "jit/compiler.hpp"
#include "jit/user/standard_headers.hpp"
#include "support/env.hpp"
#include "support/file.hpp"
#include "support/log.hpp"
#include "support/scratch_folder.hpp"

namespace attnjit::jit {
namespace {

namespace fs = std::filesystem;

// Of the versions that a node without NVRTC looks for.
constexpr int kHighestNvrtcMinor = 15;

// Of one compile, each begun with the toolchain that the last one found changed.
constexpr int kMaxCompileAttempts = 3;

cache::Description describe(const Request& request, std::string version, std::string compiler) {
  return {.name = request.name,
          .target = request.target,
          .runtime = std::move(version),
          .compiler = std::move(compiler),
          .parts = request.parts ? request.parts() : std::vector<cache::Part>()};
}

cache::Key value_digest(const Request& request, std::string_view label) {
  return cache::Hasher().add(content_digest(request)).add(label).finish();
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

Reply compile_in_worker(WorkerPool& workers, Request request) {
  Reply reply = workers.run(encode_compile_order(request));
  // A comgr that crashes on bitcode may still compile the source whole.
  const size_t marker = request.source.rfind(kLinkMarker);
  if (!reply.crashed || marker == std::string::npos ||
      platform_of(request.target) != Platform::kHip)
    return reply;
  request.source.replace(marker, kLinkMarker.size(), "\n\n");
  return workers.run(encode_compile_order(request));
}

}  // namespace

Options Options::from_environment(const fs::path& cache_dir, bool strict) {
  Options options;
  options.cache = cache::Options::from_environment(
      [](const std::string& message) { log_message(LogLevel::kWarn, message); });
  if (!cache_dir.empty()) options.cache.directory = user_path(cache_dir.native());
  options.cache.must_store = strict;
  options.workers = usable_cores();
  options.timeout = std::chrono::seconds(get_env_integer("ATTNJIT_COMPILE_TIMEOUT", 300, 1, 86400));
  return options;
}

Installation& Jit::installation(Platform platform) {
  return *installations_[static_cast<size_t>(platform)].get([&] {
    Toolchain found = find_toolchain(platform, options_.toolchain_path);
    log(LogLevel::kDebug, "{}: {}", platform == Platform::kHip ? "hiprtc" : "NVRTC",
        found.compiler.empty() ? found.problem : found.compiler.string());
    return std::make_unique<Installation>(std::move(found),
                                          Context{options_, cache_, cancelled_, workers_started_});
  });
}

const Toolchain& Jit::toolchain(Platform platform) { return installation(platform).toolchain(); }

const RuntimeVersion* Jit::assumed(Platform platform) const {
  const auto found =
      std::ranges::find(options_.assumed_runtimes, platform, &RuntimeVersion::platform);
  return found == options_.assumed_runtimes.end() ? nullptr : &*found;
}

std::string Jit::runtime_version(Platform platform) {
  if (const RuntimeVersion* other = assumed(platform)) return other->name;
  return installation(platform).version();
}

bool Jit::borrows_version(Platform platform) {
  return platform == Platform::kCuda && cuda_driver_major_ != 0 && !assumed(platform) &&
         toolchain(platform).compiler.empty();
}

std::vector<std::string> Jit::borrowable_versions(Platform platform) {
  std::vector<std::string> versions;
  if (!borrows_version(platform)) return versions;
  for (int major = cuda_driver_major_; major >= kOldestNvrtcMajor; --major) {
    for (int minor = kHighestNvrtcMinor; minor >= 0; --minor) {
      versions.push_back(fmt::format("NVRTC {}.{}", major, minor));
    }
  }
  return versions;
}

std::optional<cache::Hit> Jit::look_up(const Request& request, const cache::Key& content) {
  const Platform platform = platform_of(request.target);
  if (assumed(platform)) return cache_.find(make_key(content, runtime_version(platform)));
  if (!borrows_version(platform)) {
    for (Installation* tools = &installation(platform); tools; tools = tools->successor()) {
      auto hit = cache_.find(make_key(content, tools->version()), [&](const cache::Entry& entry) {
        if (entry.imported || entry.description.kind != cache::Kind::kCode) return true;
        return tools->fingerprint().empty() || entry.description.compiler == tools->fingerprint();
      });
      if (hit) return hit;
    }
    return std::nullopt;
  }
  if (!request.borrowed_version.empty()) {
    return cache_.find(make_key(content, request.borrowed_version));
  }
  for (const std::string& version : borrowable_versions(platform)) {
    if (auto hit = cache_.find(make_key(content, version))) return hit;
  }
  return std::nullopt;
}

std::optional<Code> Jit::find(const Request& request, const cache::Key& content) {
  const auto hit = look_up(request, content);
  if (!hit) return std::nullopt;
  const auto found = [&](std::atomic<uint64_t>& counter, Origin origin, std::string_view place) {
    ++counter;
    log(LogLevel::kDebug, "found {} for {} in {}", request.name, request.target, place);
    return Code{hit->entry, origin};
  };
  if (hit->tier == cache::Tier::kMemory) return found(memory_hits_, Origin::kMemory, "memory");
  if (hit->tier == cache::Tier::kStore) return found(store_hits_, Origin::kStore, "the store");
  return found(bundle_hits_, Origin::kBundle, "a bundle");
}

std::string Jit::explain_miss(const Request& request) {
  const Platform platform = platform_of(request.target);
  std::string wanted =
      borrows_version(platform) ? request.borrowed_version : runtime_version(platform);
  if (wanted.empty()) wanted = fmt::format("NVRTC {} or earlier", cuda_driver_major_.load());
  const std::string compiler = assumed(platform) ? "" : installation(platform).fingerprint();
  const auto miss = cache_.explain_miss(describe(request, wanted, compiler));
  return fmt::format("no kernel {} for {} under {}: {}", request.name, request.target, wanted,
                     miss.value_or("the cache holds no kernels"));
}

void Jit::require_compiler(const Request& request) {
  if (!options_.may_compile) {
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

Code Jit::compile_and_store(const Request& request, const cache::Key& content,
                            WithoutWorker fallback) {
  for (int attempt = 0; attempt < kMaxCompileAttempts; ++attempt) {
    Installation& tools = installation(platform_of(request.target)).current();
    const auto start = std::chrono::steady_clock::now();
    cache::Description description = describe(request, tools.version(), tools.fingerprint());
    auto [reply, in_worker] = compile(tools, request, fallback);
    if (tools.changed()) continue;
    if (!reply.error.empty()) {
      ++compile_failures_;
      for (const std::string& more : {reply.log, missing_header_advice(reply.log)}) {
        if (!more.empty()) reply.error += "\n" + more;
      }
      fail(ErrorCode::kCompiler, "cannot compile {} for {} under {} ({}): {}", request.name,
           request.target, tools.version(), tools.toolchain().compiler.string(), reply.error);
    }
    ++compiles_;
    log(LogLevel::kInfo, "compiled {} for {} in {:.3f} s", request.name, request.target,
        std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count());

    auto entry = std::make_shared<const cache::Entry>(
        cache::Entry{make_key(content, tools.version()), std::move(description),
                     entry_bytes(request, std::move(reply))});
    // The host's files and environment may have changed the code, which the key would not show.
    if (in_worker) cache_.put(*entry, /*more_follow=*/compiling_ > 0);
    return {std::move(entry), Origin::kCompiled};
  }
  ++compile_failures_;
  fail(ErrorCode::kCompiler, "cannot compile {}: the files of {} keep changing", request.name,
       toolchain(platform_of(request.target)).compiler.string());
}

std::pair<Reply, bool> Jit::compile(Installation& tools, const Request& request,
                                    WithoutWorker fallback) {
  ++compiling_;
  const auto leave = [](std::atomic<int>* count) { --*count; };
  const std::unique_ptr<std::atomic<int>, decltype(leave)> counted(&compiling_, leave);
  const Request order = adapted(request, parse_runtime_version(tools.version()));
  try {
    return {compile_in_worker(tools.workers(), order), true};
  } catch (const WorkerUnavailable& error) {
    if (fallback == WithoutWorker::kFail || options_.cache.must_store) {
      ++compile_failures_;
      throw;
    }
    if (!warned_in_process_.exchange(true)) {
      log(LogLevel::kWarn, "{}; compiling in this process, and storing nothing", error.what());
    }
  }
  const ScratchFolder scratch;
  Reply reply = Compiler(tools.toolchain()).compile(order, scratch.path() / "headers");
  // hiprtc takes the host's TMPDIR, which a library may not change, and is silent about it.
  if (!reply.error.empty() && reply.log.empty()) {
    reply.log = fmt::format("In this process the compiler needs to write to {}: check TMPDIR",
                            get_env("TMPDIR").value_or("/tmp"));
  }
  return {std::move(reply), false};
}

cache::Key Jit::key(const Request& request) {
  return make_key(content_digest(request), runtime_version(platform_of(request.target)));
}

std::optional<Code> Jit::find(const Request& request) {
  return find(request, content_digest(request));
}

Code Jit::get(const Request& request, WithoutWorker fallback) {
  validate(request);
  const cache::Key content = content_digest(request);
  if (auto code = find(request, content)) return *code;

  require_compiler(request);
  installation(platform_of(request.target)).current();  // so that the look below sees it
  const std::string version = runtime_version(platform_of(request.target));
  cache_.check_bundles_fit(request.target, version);
  if (log_enabled(LogLevel::kInfo)) log_message(LogLevel::kInfo, explain_miss(request));

  cache::Key key = make_key(content, version);
  if (options_.low_priority) key = cache::Hasher().add(key).add("low priority").finish();
  const cache::KeyLock lock = cache_.lock(key, options_.timeout, [this] { return cancelled(); });
  if (auto code = find(request, content)) return *code;
  return compile_and_store(request, content, fallback);
}

Code Jit::replace(const Request& request, const Code& rejected) {
  const Toolchain& tools = toolchain(platform_of(request.target));
  // Without a compiler the entry is all there is, and the fault may lie with the driver.
  if (!options_.may_compile) fail(ErrorCode::kNotCached, "The miss policy is `never`");
  if (tools.compiler.empty()) fail(ErrorCode::kCompiler, "{}", no_compiler_message(tools));
  cache_.remove(rejected.key());
  return compile_and_store(request, content_digest(request), WithoutWorker::kFail);
}

std::optional<std::string> Jit::find_value(const Request& request, std::string_view label) {
  const auto hit = look_up(request, value_digest(request, label));
  if (!hit) return std::nullopt;
  return hit->entry->bytes;
}

void Jit::put_value(const Request& request, std::string_view label, std::string value) {
  const std::string version = runtime_version(platform_of(request.target));
  cache::Description description = describe(request, version, "");
  description.kind = cache::Kind::kValue;
  description.name = fmt::format("{} of {}", label, request.name);
  cache_.put(
      {make_key(value_digest(request, label), version), std::move(description), std::move(value)});
}

Counters Jit::counters() const {
  return {memory_hits_, store_hits_, bundle_hits_, compiles_, compile_failures_, workers_started_};
}

}  // namespace attnjit::jit
