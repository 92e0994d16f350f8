#include <attnjit/attnjit.h>

#include <algorithm>
#include <cstring>

#include "recent_calls.hpp"
#include "runtime/dispatcher.hpp"
#include "support/env.hpp"
#include "support/process.hpp"
#include "tensors.hpp"

using namespace attnjit;
using namespace attnjit::runtime;

// A forked child has neither the threads nor the workers of its parent's dispatcher, and may have
// got its locks held. It abandons that one and makes its own.
struct attnjit_runtime {
 public:
  explicit attnjit_runtime(Settings settings)
      : settings_(std::move(settings)), instance_(new Instance{Dispatcher(settings_)}) {}

  ~attnjit_runtime() {
    if (instance_.load()->generation == fork_generation()) delete instance_.load();
  }

  Dispatcher& dispatcher() { return instance().dispatcher; }

  void run(const attnjit_attention& call, void* workspace, size_t workspace_bytes, void* stream) {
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

struct attnjit_code {
  std::shared_ptr<const cache::Entry> entry;
};

namespace {

thread_local std::string last_error;

attnjit_status report(attnjit_status status, const char* message) noexcept {
  try {
    last_error = message;
  } catch (const std::bad_alloc&) {
    last_error.clear();
  }
  return status;
}

template <typename Body>
attnjit_status guarded(const Body& body) noexcept {
  try {
    body();
    return ATTNJIT_OK;
  } catch (const Error& error) {
    return report(static_cast<attnjit_status>(error.code()), error.what());
  } catch (const std::exception& error) {
    return report(ATTNJIT_INTERNAL_ERROR, error.what());
  } catch (...) {
    return report(ATTNJIT_INTERNAL_ERROR, "an unknown exception");
  }
}

template <typename T>
T* required(T* pointer, const char* name) {
  if (pointer == nullptr) fail(ErrorCode::kInvalidArgument, "{} is null", name);
  return pointer;
}

void check_struct_size(size_t size, const char* type) {
  constexpr size_t kLargest = 4096;
  if (size <= sizeof(size_t) || size > kLargest || size % sizeof(int) != 0) {
    fail(ErrorCode::kInvalidArgument, "struct_size is {}: set it to sizeof({})", size, type);
  }
}

// The struct as this release knows it, from a caller built against an earlier or a later one.
template <typename Struct>
Struct read_struct(const Struct* given, const char* type) {
  const size_t size = required(given, type)->struct_size;
  check_struct_size(size, type);
  Struct known{};
  std::memcpy(&known, given, std::min(size, sizeof known));
  for (size_t i = sizeof known; i < size; ++i) {
    if (reinterpret_cast<const char*>(given)[i] != 0) {
      fail(ErrorCode::kUnsupported, "{} sets a field that attnjit {} does not have", type,
           attnjit_version());
    }
  }
  return known;
}

std::optional<OnMiss> policy_of(const attnjit_options& options) {
  switch (const int value = raw_value(options.on_miss)) {
    case ATTNJIT_ON_MISS_DEFAULT:
      return std::nullopt;
    case ATTNJIT_ON_MISS_BACKGROUND:
      return OnMiss::kBackground;
    case ATTNJIT_ON_MISS_BLOCK:
      return OnMiss::kBlock;
    case ATTNJIT_ON_MISS_NEVER:
      return OnMiss::kNever;
    default:
      fail(ErrorCode::kInvalidArgument, "on_miss is {}, which is no attnjit_on_miss", value);
  }
}

Settings settings_of(const attnjit_options& options) {
  Settings settings = Settings::from_environment(
      options.cache_dir != nullptr ? options.cache_dir : "", policy_of(options));
  if (options.bundles != nullptr) settings.jit.cache.bundles = split_path_list(options.bundles);
  if (options.toolchain_path != nullptr) {
    settings.jit.toolchain_path = split_path_list(options.toolchain_path);
  }
  return settings;
}

jit::Request request_of(const attnjit_source& source) {
  std::vector<jit::Header> headers;
  for (size_t i = 0; i < source.header_count; ++i) {
    const attnjit_header& header = required(source.headers, "headers")[i];
    headers.push_back(
        {required(header.name, "a header's name"), required(header.text, "a header's text")});
  }
  std::vector<std::string> options;
  for (size_t i = 0; i < source.option_count; ++i) {
    options.emplace_back(required(required(source.options, "options")[i], "an option"));
  }
  return user_request(required(source.target, "target"),
                      source.name != nullptr ? source.name : "kernel",
                      required(source.text, "text"), std::move(headers), std::move(options));
}

}  // namespace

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
    const Counters now = required(runtime, "runtime")->dispatcher().counters();
    const attnjit_counters known{.struct_size = size,
                                 .calls = now.calls,
                                 .generic_launches = now.generic_launches,
                                 .memory_hits = now.jit.memory_hits,
                                 .store_hits = now.jit.store_hits,
                                 .bundle_hits = now.jit.bundle_hits,
                                 .compiles = now.jit.compiles,
                                 .compile_failures = now.jit.compile_failures,
                                 .loaded_modules = now.loaded_modules,
                                 .seconds_waited = now.seconds_waited};
    std::memset(counters, 0, size);
    std::memcpy(counters, &known, std::min(size, sizeof known));
  });
}

attnjit_status attnjit_workspace_size(attnjit_runtime* runtime, const attnjit_attention* call,
                                      size_t* bytes) {
  return guarded([&] {
    required(runtime, "runtime");
    required(bytes, "bytes");
    templates::Problem problem;
    const attnjit_attention known = read_struct(call, "attnjit_attention");
    const Device& device = read_call(known, Data::kOptional, problem);
    *bytes = make_plan(device.target(), problem, nullptr).workspace_bytes;
  });
}

attnjit_status attnjit_prepare(attnjit_runtime* runtime, const attnjit_attention* call) {
  return guarded([&] {
    Dispatcher& dispatcher = required(runtime, "runtime")->dispatcher();
    templates::Problem problem;
    const attnjit_attention known = read_struct(call, "attnjit_attention");
    const Device& device = read_call(known, Data::kOptional, problem);
    dispatcher.prepare(device, problem);
  });
}

attnjit_status attnjit_run(attnjit_runtime* runtime, const attnjit_attention* call, void* workspace,
                           size_t workspace_bytes, void* stream) {
  return guarded([&] {
    required(runtime, "runtime")
        ->run(read_struct(call, "attnjit_attention"), workspace, workspace_bytes, stream);
  });
}

attnjit_status attnjit_compile(attnjit_runtime* runtime, const attnjit_source* source,
                               attnjit_code** code) {
  return guarded([&] {
    *required(code, "code") = nullptr;
    const jit::Request request = request_of(read_struct(source, "attnjit_source"));
    Dispatcher& dispatcher = required(runtime, "runtime")->dispatcher();
    *code = new attnjit_code{dispatcher.compile(request).entry};
  });
}

const void* attnjit_code_data(const attnjit_code* code) {
  return code != nullptr ? code->entry->bytes.data() : nullptr;
}

size_t attnjit_code_size(const attnjit_code* code) {
  return code != nullptr ? code->entry->bytes.size() : 0;
}

void attnjit_code_destroy(attnjit_code* code) { delete code; }
