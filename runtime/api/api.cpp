#include <attnjit/attnjit.h>

#include <algorithm>
#include <cstring>

#include "boundary.hpp"
#include "recent_calls.hpp"
#include "runtime/dispatcher.hpp"
#include "support/env.hpp"
#include "support/file.hpp"
#include "support/threads.hpp"
#include "tensors.hpp"

using namespace attnjit;
using namespace attnjit::runtime;

// A forked child has neither the threads nor the workers of its parent's dispatcher, and may have
// got its locks held. It abandons that one and makes its own.
struct attnjit_runtime {
  explicit attnjit_runtime(Settings settings)
      : settings_(std::move(settings)), instance_(new Instance{Dispatcher(settings_)}) {}

  ~attnjit_runtime() {
    if (instance_.load()->generation == fork_generation()) delete instance_.load();
  }

  Dispatcher& dispatcher() { return instance().dispatcher; }

  void run(const GivenCall& call, void* workspace, size_t workspace_bytes, void* stream) {
    Instance& current = instance();
    current.recent_calls.run(current.dispatcher, call, workspace, workspace_bytes, stream);
  }

 private:
  struct Instance {
    Dispatcher dispatcher;
    RecentCalls recent_calls;
    uint32_t generation = fork_generation();
  };

  Instance& instance() {
    Instance* current = instance_.load(std::memory_order_acquire);
    if (current->generation == fork_generation()) return *current;
    std::unique_ptr<Instance> fresh(new Instance{Dispatcher(settings_)});
    if (instance_.compare_exchange_strong(current, fresh.get())) current = fresh.release();
    return *current;
  }

  const Settings settings_;
  std::atomic<Instance*> instance_;
};

namespace {

thread_local std::string last_error;

std::optional<OnMiss> policy_of(const attnjit_options& options) {
  const int value = raw_value(options.on_miss);
  if (value == ATTNJIT_ON_MISS_DEFAULT) return std::nullopt;
  if (value == ATTNJIT_ON_MISS_BACKGROUND) return OnMiss::kBackground;
  if (value == ATTNJIT_ON_MISS_BLOCK) return OnMiss::kBlock;
  if (value == ATTNJIT_ON_MISS_NEVER) return OnMiss::kNever;
  fail(ErrorCode::kInvalidArgument, "on_miss is {}, which is no attnjit_on_miss", value);
}

Settings settings_of(const attnjit_options& options) {
  Settings settings = Settings::from_environment(
      options.cache_dir != nullptr ? options.cache_dir : "", policy_of(options));
  if (options.bundles != nullptr) settings.jit.cache.bundles = split_path_list(options.bundles);
  if (options.toolchain_path != nullptr) {
    settings.jit.toolchain_path = split_path_list(options.toolchain_path);
  }
  // The background and a forked child open these later, when the host may have changed directory.
  const auto anchor = [](std::filesystem::path& path) { path = user_path(path.native()); };
  cache::Options& cache = settings.jit.cache;
  anchor(cache.directory);
  anchor(settings.record);
  for (auto* list : {&cache.bundles, &cache.temp_directories, &settings.jit.toolchain_path}) {
    std::ranges::for_each(*list, anchor);
  }
  return settings;
}

void measure(attnjit_runtime* runtime, const GivenCall& call, size_t* bytes) {
  required(runtime, "runtime");
  templates::Problem problem;
  const Device& device = read_call(call, Data::kOptional, problem);
  templates::PlanMemory memory;
  *required(bytes, "bytes") = make_plan(device.target(), problem, nullptr, &memory).workspace_bytes;
}

void prepare(attnjit_runtime* runtime, const GivenCall& call) {
  templates::Problem problem;
  const Device& device = read_call(call, Data::kOptional, problem);
  dispatcher_of(runtime).prepare(device, problem);
}

}  // namespace

attnjit_status attnjit::runtime::report(attnjit_status status, const char* message) noexcept {
  try {
    last_error = message;
  } catch (const std::bad_alloc&) {
    last_error.clear();
  }
  return status;
}

Dispatcher& attnjit::runtime::dispatcher_of(attnjit_runtime* runtime) {
  return required(runtime, "runtime")->dispatcher();
}

const char* attnjit_version(void) { return ATTNJIT_VERSION; }

const char* attnjit_last_error(void) { return last_error.c_str(); }

attnjit_status attnjit_runtime_create(const attnjit_options* options, attnjit_runtime** runtime) {
  return guarded([&] {
    *required(runtime, "runtime") = nullptr;
    *runtime = new attnjit_runtime(settings_of(
        options != nullptr ? read_struct(options, "attnjit_options") : attnjit_options{}));
  });
}

void attnjit_runtime_destroy(attnjit_runtime* runtime) { delete runtime; }

attnjit_status attnjit_get_counters(attnjit_runtime* runtime, attnjit_counters* counters) {
  return guarded([&] {
    const size_t size = required(counters, "counters")->struct_size;
    check_struct_size(size, "attnjit_counters");
    const Counters now = dispatcher_of(runtime).counters();
    const attnjit_counters known{.struct_size = size,
                                 .calls = now.calls,
                                 .generic_launches = now.generic_launches,
                                 .memory_hits = now.jit.memory_hits,
                                 .store_hits = now.jit.store_hits,
                                 .bundle_hits = now.jit.bundle_hits,
                                 .compiles = now.jit.compiles,
                                 .compile_failures = now.jit.compile_failures,
                                 .loaded_modules = now.loaded_modules,
                                 .seconds_waited = now.seconds_waited,
                                 .timed_launches = now.timed_launches,
                                 .tiles_improved = now.tiles_improved,
                                 .kernels_tuning = now.kernels_tuning};
    std::memset(counters, 0, size);
    std::memcpy(counters, &known, std::min(size, sizeof known));
  });
}

attnjit_status attnjit_call_workspace_size(attnjit_runtime* runtime, const attnjit_call* call,
                                           size_t* bytes) {
  return guarded([&] { measure(runtime, given_call(call), bytes); });
}

attnjit_status attnjit_call_prepare(attnjit_runtime* runtime, const attnjit_call* call) {
  return guarded([&] { prepare(runtime, given_call(call)); });
}

attnjit_status attnjit_call_load(attnjit_runtime* runtime, const attnjit_call* call) {
  return guarded([&] {
    templates::Problem problem;
    const GivenCall given = given_call(call);
    const Device& device = read_call(given, Data::kOptional, problem);
    dispatcher_of(runtime).load(device, problem);
  });
}

attnjit_status attnjit_call_run(attnjit_runtime* runtime, const attnjit_call* call, void* workspace,
                                size_t workspace_bytes, void* stream) {
  return guarded([&] {
    required(runtime, "runtime")->run(given_call(call), workspace, workspace_bytes, stream);
  });
}

attnjit_status attnjit_call_products(const attnjit_call* call, attnjit_product* products,
                                     size_t capacity, size_t* count) {
  return guarded([&] {
    templates::Problem problem;
    const GivenCall given = given_call(call);
    const Device& device = read_call(given, Data::kOptional, problem);
    problem.host_products = true;
    const templates::Plan plan = make_plan(device.target(), problem, nullptr);
    *required(count, "count") = plan.products().size();
    const auto offset = [](const templates::Tensor& t) { return reinterpret_cast<size_t>(t.data); };
    for (size_t i = 0; i < std::min(capacity, *count); ++i) {
      const auto& [a, b, c, launches_before] = plan.products()[i];
      required(products, "products")[i] = {dlpack_type(a.dtype), a.shape[0], a.shape[1], b.shape[1],
                                           a.shape[2],           offset(a),  offset(b),  offset(c)};
    }
  });
}

attnjit_status attnjit_workspace_size(attnjit_runtime* runtime, const attnjit_attention* call,
                                      size_t* bytes) {
  return guarded([&] { measure(runtime, given_call(call), bytes); });
}

attnjit_status attnjit_prepare(attnjit_runtime* runtime, const attnjit_attention* call) {
  return guarded([&] { prepare(runtime, given_call(call)); });
}

attnjit_status attnjit_run(attnjit_runtime* runtime, const attnjit_attention* call, void* workspace,
                           size_t workspace_bytes, void* stream) {
  return guarded([&] {
    required(runtime, "runtime")->run(given_call(call), workspace, workspace_bytes, stream);
  });
}
