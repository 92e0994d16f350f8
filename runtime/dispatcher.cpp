#include "runtime/dispatcher.hpp"

#include <algorithm>
#include <chrono>
#include <set>

#include "runtime/advice.hpp"
#include "runtime/usage.hpp"
#include "support/env.hpp"
#include "support/limits.hpp"
#include "support/log.hpp"
#include "templates/operation.hpp"
#include "templates/overlap.hpp"

namespace attnjit::runtime {
namespace {

using templates::Plan;
using templates::Variant;

constexpr uintptr_t kWorkspaceAlignment = 16;

OnMiss policy_from_environment() {
  const std::string name = get_env("ATTNJIT_ON_MISS").value_or("background");
  if (name == "background") return OnMiss::kBackground;
  if (name == "block") return OnMiss::kBlock;
  if (name == "never") return OnMiss::kNever;
  fail(ErrorCode::kInvalidArgument, "ATTNJIT_ON_MISS is '{}': use background, block or never",
       name);
}

Settings complete(Settings settings) {
  settings.jit.may_compile = settings.on_miss != OnMiss::kNever;

  // The background's cache meets the same faults as the callers'.
  struct Told {
    std::mutex mutex;
    std::set<std::string> messages;
  };
  cache::Warn& warn = settings.jit.cache.warn;
  if (!warn) return settings;
  warn = [tell = warn, told = std::make_shared<Told>()](const std::string& message) {
    const std::lock_guard lock(told->mutex);
    if (told->messages.insert(message).second) tell(message);
  };
  return settings;
}

void check_workspace(const Plan& plan, const void* workspace, size_t bytes) {
  if (plan.workspace_bytes == 0) return;
  if (workspace == nullptr || bytes < plan.workspace_bytes) {
    fail(ErrorCode::kInvalidArgument,
         "the workspace has {} bytes and this call needs {}; see attnjit_workspace_size",
         workspace == nullptr ? 0 : bytes, plan.workspace_bytes);
  }
  // The places of products are told without knowing the address.
  const uintptr_t alignment =
      plan.products().empty() ? kWorkspaceAlignment : templates::kWorkspacePeriod;
  if (reinterpret_cast<uintptr_t>(workspace) % alignment != 0)
    fail(ErrorCode::kInvalidArgument, "the workspace must be aligned to {} bytes", alignment);
}

void refuse_overlap(const templates::Problem& problem, const Plan& plan, void* workspace) {
  const auto specs = problem.operation->tensors;
  const auto check = [&](const templates::Tensor& written, std::string_view name, int in_place) {
    for (int i = 0; i < std::ssize(specs) && !is_empty(written); ++i) {
      const templates::Tensor& other = problem.tensors[i];
      if (i == in_place && other.data == written.data) continue;
      if (is_empty(other) || &other == &written || !overlap(written, other)) continue;
      fail(ErrorCode::kInvalidArgument, "{} {} {}: give it memory of its own", name,
           written.data == other.data ? "is at the address of" : "overlaps", specs[i].name);
    }
  };
  for (int i = 0; i < std::ssize(specs); ++i) {
    if (plan.outputs[i]) check(problem.tensors[i], specs[i].name, in_place_input(problem, i));
  }
  const auto bytes = static_cast<int64_t>(plan.workspace_bytes);
  check({workspace, templates::DType::kU8, 1, {bytes}, {1}}, "the workspace", -1);
}

int64_t size_of_call(const templates::Problem& problem, const Plan& plan) {
  int64_t largest = 1;
  for (size_t i = 0; i < problem.operation->tensors.size(); ++i) {
    if (!plan.outputs[i]) continue;
    int64_t elements = 1;
    for (const int64_t extent : shape_of(problem.tensors[i])) elements *= extent;
    largest = std::max(largest, elements);
  }
  return largest;
}

}  // namespace

Settings Settings::from_environment(const std::filesystem::path& cache_dir,
                                    std::optional<OnMiss> on_miss) {
  Settings settings{.jit = jit::Options::from_environment(cache_dir),
                    .on_miss = on_miss ? *on_miss : policy_from_environment(),
                    .record = get_env_path("ATTNJIT_RECORD")};
  settings.max_exact_modules = get_env_integer(
      "ATTNJIT_MAX_MODULES", static_cast<long long>(settings.max_exact_modules), 0, 1 << 16);
  // Under a quota of one core, a compiler takes the job's own time, however low its priority.
  settings.tunes = get_env_integer("ATTNJIT_TUNE", 1, 0, 1) != 0 && cpu_quota() != 1;
  // Each worker holds a compiler, and every rank of a job has its own.
  settings.jit.workers = std::min(settings.jit.workers, 4);
  return settings;
}

Dispatcher::Dispatcher(Settings settings)
    : settings_(complete(std::move(settings))),
      jit_(settings_.jit),
      recorder_(settings_.record.empty() ? nullptr : std::make_unique<Recorder>(settings_.record)),
      background_(settings_.jit) {
  if (!settings_.tunes || settings_.on_miss == OnMiss::kNever) return;
  tuner_ = std::make_unique<Tuner>(settings_.jit,
                                   [this] { return loading_ > 0 || background_.is_busy(); });
}

Dispatcher::~Dispatcher() {
  tuner_.reset();
  background_.stop();
  for (std::atomic<Loader*>& loader : loaders_) delete loader.load();
}

// A node with no NVRTC takes the kernels of any version. Those of two versions may not work
// together, so each version has a loader, and one of them serves a whole plan.
Loader& Dispatcher::loader_for(const Device& device, std::span<const Variant> variants) {
  const Driver& driver = device.driver();
  if (static_cast<size_t>(device.ordinal()) >= kMaxDevices) {
    fail(ErrorCode::kUnsupported, "GPU {} is past the limit of {}", device.ordinal(), kMaxDevices);
  }
  std::atomic<Loader*>& newest =
      loaders_[static_cast<size_t>(driver.platform()) * kMaxDevices + device.ordinal()];
  for (Loader* loader = newest; loader != nullptr; loader = loader->older.get()) {
    const auto is_loaded = [&](const Variant& variant) { return loader->find(variant) != nullptr; };
    if (loader->version().empty() || std::ranges::all_of(variants, is_loaded)) return *loader;
  }

  if (driver.platform() == jit::Platform::kCuda) jit_.set_cuda_driver_major(driver.major_version());
  const std::string version = version_to_borrow(jit_, variants, device.model());
  const std::lock_guard lock(adding_loader_);
  for (Loader* loader = newest; loader != nullptr; loader = loader->older.get()) {
    if (loader->version() == version) return *loader;
  }
  auto* fresh = new Loader(device, version, jit_, background_, settings_.max_exact_modules);
  fresh->older.reset(newest);
  newest = fresh;
  return *fresh;
}

void Dispatcher::load(Loader& loader, const templates::Signature& call,
                      std::span<const Variant> variants, OnMiss policy) try {
  const auto start = std::chrono::steady_clock::now();
  ++loading_;
  const auto leave = [](std::atomic<int>* count) { --*count; };
  const std::unique_ptr<std::atomic<int>, decltype(leave)> counted(&loading_, leave);
  loader.load(variants, policy);
  nanoseconds_waited_ += std::chrono::nanoseconds(std::chrono::steady_clock::now() - start).count();
} catch (const Error& error) {
  if (error.code() != ErrorCode::kNotCached) throw;
  fail(ErrorCode::kNotCached, "{}. {}", error.what(),
       advice_for_call(call, variants.front().target->name, jit_.cache().directory()));
}

void Dispatcher::prepare(const Device& device, const templates::Problem& problem) {
  const Plan plan = make_plan(device.target(), problem, nullptr);
  if (plan.variants().empty()) return;
  if (recorder_) recorder_->note(plan.signature);
  const std::vector<Variant> own = plan.distinct_variants();
  Loader& loader = loader_for(device, own);
  std::vector<Variant> family = variants_for(device.target(), plan.signature);
  for (const Variant& variant : own) {
    if (std::ranges::count(family, variant) == 0) family.push_back(variant);
  }
  const bool can_compile = settings_.on_miss != OnMiss::kNever && loader.has_compiler();
  if (can_compile) return load(loader, plan.signature, family, OnMiss::kBlock);

  load(loader, plan.signature, own, OnMiss::kNever);
  for (const Variant& variant : family) {
    try {
      load(loader, plan.signature, {&variant, 1}, OnMiss::kNever);
    } catch (const Error& error) {
      // This call can do without it, and one that cannot will say so.
      log_message(LogLevel::kInfo, error.what());
    }
  }
}

void Dispatcher::load(const Device& device, const templates::Problem& problem) {
  const Plan plan = make_plan(device.target(), problem, nullptr);
  std::vector<Variant> missing = plan.distinct_variants();
  if (missing.empty()) return;
  if (recorder_) recorder_->note(plan.signature);
  Loader& loader = loader_for(device, missing);
  std::erase_if(missing, [&](const Variant& variant) { return loader.find(variant) != nullptr; });
  if (!missing.empty()) load(loader, plan.signature, missing, settings_.on_miss);
}

ReadyCall Dispatcher::get_ready(const Device& device, const templates::Problem& problem,
                                void* workspace, size_t workspace_bytes,
                                std::pmr::memory_resource* memory) {
  const Plan plan = make_plan(device.target(), problem, workspace, memory);
  const std::span<const Variant> variants = plan.variants();
  ReadyCall call(memory);
  if (variants.empty()) return call;
  check_workspace(plan, workspace, workspace_bytes);
  refuse_overlap(problem, plan, workspace);
  if (recorder_) recorder_->note(plan.signature);

  Loader& loader = loader_for(device, variants);
  std::vector<Variant> missing;
  for (const Variant& variant : variants) {
    if (loader.find(variant) != nullptr) {
      ++call.loaded_before;
    } else if (std::ranges::count(missing, variant) == 0) {
      missing.push_back(variant);
    }
  }
  if (!missing.empty()) load(loader, plan.signature, missing, settings_.on_miss);

  call.device = &device;
  for (const templates::HostProduct& product : plan.products())
    call.part_ends.push_back(product.launches_before);
  call.arguments.assign(plan.arguments);
  call.workspace_bytes = plan.workspace_bytes;
  call.outputs = plan.outputs;
  call.loader = &loader;
  call.arrivals = loader.arrivals();
  call.revision = loader.revision();
  call.size = size_of_call(problem, plan);
  call.launches.reserve(variants.size());
  for (size_t i = 0; i < variants.size(); ++i) {
    const Kernel& kernel = *loader.find(variants[i]);
    const bool stands_in = kernel.variant.generic() != variants[i].generic();
    call.stands_in |= stands_in;
    ReadyCall::Launch launch{&kernel.module, launch_shape(kernel.variant, plan.parameter(i)),
                             static_cast<uint32_t>(plan.parameter_number(i))};
    if (tuner_ && loader.has_compiler() && !stands_in)
      launch.tuning = tuner_->entry_for(jit_, loader, variants[i], call.size);
    if (launch.tuning != nullptr) launch.work = plan.arguments.hash_of_sizes(launch.parameter);
    call.launches.push_back(launch);
  }
  return call;
}

void Dispatcher::launch(const ReadyCall& call, void* stream, size_t part) {
  const std::span ends = call.part_ends;
  if (part > ends.size() + 1)
    fail(ErrorCode::kInvalidArgument, "part is {}, but the call has {}", part, ends.size() + 1);
  const size_t first = part > 1 ? ends[part - 2] : 0;
  const size_t end = part > 0 && part <= ends.size() ? ends[part - 1] : call.launches.size();
  if (first != end) {
    const Device::Scope scope(*call.device);
    for (const auto& [module, shape, number, tuning, work] :
         std::span(call.launches).subspan(first, end - first)) {
      const templates::Parameter parameter = call.arguments.at(number);
      if (tuning != nullptr && tuner_->launch(*tuning, scope, parameter, call.size, work, stream))
        continue;
      call.device->launch(scope, *module, shape.grid, shape.threads, parameter.bytes, stream);
    }
  }
  calls_.fetch_add(1, std::memory_order_relaxed);
  if (first == 0) loaded_hits_.fetch_add(call.loaded_before, std::memory_order_relaxed);
  if (call.stands_in) generic_launches_.fetch_add(1, std::memory_order_relaxed);
}

jit::Code Dispatcher::compile(const jit::Request& request) try {
  const jit::Platform platform = jit::platform_of(request.target);
  if (platform == jit::Platform::kCuda && jit_.toolchain(platform).compiler.empty()) {
    // With no driver either, get() says that NVRTC is missing.
    suppress<Error>([&] { jit_.set_cuda_driver_major(Driver::get(platform).major_version()); });
  }
  jit::Code code = jit_.get(request, jit::WithoutWorker::kCompileInProcess);
  if (code.origin != jit::Origin::kMemory) note_use(code);  // else an earlier call has
  if (recorder_) recorder_->note(request);
  return code;
} catch (const Error& error) {
  if (error.code() != ErrorCode::kNotCached) throw;
  if (recorder_) recorder_->note(request);  // which is the way to get it
  fail(ErrorCode::kNotCached, "{}. {}", jit_.explain_miss(request),
       advice_for_source(settings_.record, request.target, jit_.cache().directory()));
}

Counters Dispatcher::counters() const {
  Counters counters{.jit = jit_.counters(),
                    .calls = calls_,
                    .generic_launches = generic_launches_,
                    .seconds_waited = 1e-9 * static_cast<double>(nanoseconds_waited_)};
  const jit::Counters background = background_.counters();
  counters.jit.memory_hits += background.memory_hits + loaded_hits_;
  counters.jit.store_hits += background.store_hits;
  counters.jit.bundle_hits += background.bundle_hits;
  counters.jit.compiles += background.compiles;
  counters.jit.compile_failures += background.compile_failures;
  counters.jit.workers_started += background.workers_started;
  if (tuner_) {
    counters.timed_launches = tuner_->counters().timed_launches;
    counters.tiles_improved = tuner_->counters().improvements;
    counters.kernels_tuning = tuner_->running_contests();
  }
  for (const std::atomic<Loader*>& slot : loaders_) {
    for (const Loader* loader = slot; loader != nullptr; loader = loader->older.get()) {
      counters.loaded_modules += loader->loaded_modules();
    }
  }
  return counters;
}

}  // namespace attnjit::runtime
