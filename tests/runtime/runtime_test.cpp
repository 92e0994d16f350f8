// libattnjit.so as a host sees it, with real workers and caches, on the mock drivers and compiler.

#include <dlfcn.h>
#include <sys/resource.h>
#include <unistd.h>

#include <attnjit/attnjit.hpp>
#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <future>
#include <sstream>

#include "cache/bundle.hpp"
#include "cache/store.hpp"
#include "mocks/driver.hpp"
#include "mocks/installation.hpp"
#include "runtime/dispatcher.hpp"
#include "support/file.hpp"
#include "templates/source.hpp"

// The library has its own operator new, so allocations are counted underneath it.
#if !defined(__SANITIZE_THREAD__) && !defined(__SANITIZE_ADDRESS__)
#define COUNTS_ALLOCATIONS
namespace {
thread_local long allocations = 0;
}
extern "C" void* __libc_malloc(size_t);
extern "C" ATTNJIT_API void* malloc(size_t bytes) noexcept {
  ++allocations;
  return __libc_malloc(bytes);
}
#endif

namespace attnjit {
namespace {

namespace fs = std::filesystem;
using Catch::Matchers::ContainsSubstring;
using namespace mocks;

constexpr DLDevice kMi300{kDLROCM, 0}, kRadeon{kDLROCM, 1}, kH100{kDLCUDA, 0}, kV100{kDLCUDA, 1};

// Triangle attention. No kernel runs, so the addresses need no memory behind them.
struct Call : Attention {
  explicit Call(int64_t tokens, DLDevice device = kMi300, int64_t rows = 64, int64_t dim = 32)
      : shape{rows, 4, tokens, dim}, bias_shape{1, 4, tokens, tokens} {
    for (DLTensor& tensor : tensors) tensor = {kAddress, device, 4, {kDLBfloat, 16, 1}, shape};
    tensors[4].shape = bias_shape;
    q = &tensors[0], k = &tensors[1], v = &tensors[2], out = &tensors[3], bias = &tensors[4];
  }
  Call(const Call&) = delete;

  static inline void* const kAddress = reinterpret_cast<void*>(0x10000);
  int64_t shape[4], bias_shape[4];
  DLTensor tensors[5];
};

void run(Runtime& runtime, const Call& call, void* stream = nullptr) {
  runtime.run(call, Call::kAddress, runtime.workspace_size(call), stream);
}

// Drivers cannot be unloaded, so all tests in a process share one installation.
const Installation& installation() {
  static const Installation shared;
  return shared;
}

void* symbol(const char* library, const char* name) {
  return dlsym(dlopen(installation().file(library).c_str(), RTLD_NOW), name);
}

DriverState& fresh_state(const char* library) {
  return *new (reinterpret_cast<DriverState* (*)()>(symbol(library, "mock_state"))()) DriverState{};
}

struct Host {
  Host() {
    for (const char* name : {"hold", "crash", "compiles"}) tools.clear(name);
    tools.install_compilers();
  }

  Runtime create(attnjit_on_miss on_miss = ATTNJIT_ON_MISS_DEFAULT) const {
    Options options;
    options.on_miss = on_miss;
    return Runtime(options);
  }

  static std::vector<templates::Variant> variants(const char* target, int tokens) {
    return variants_for(templates::find_target(target),
                        {4, 32, tokens, tokens, templates::DType::kBF16, templates::DType::kBF16});
  }

  // With no length, only the generic variants.
  void prewarm(int tokens = 0, const char* target = "gfx942") const {
    jit::Jit jit(jit::Options::from_environment());
    for (const auto& variant : variants(target, tokens)) {
      jit.get(runtime::resolve(jit, variant).request);
    }
    tools.clear("compiles");
  }

  // Moves the store's entries into a bundle.
  fs::path export_bundle() const {
    cache::BundleWriter writer(home.path());
    cache::Store(home.path() / "cache", cache::Store::Access::kReadWrite, {}, {}, [] {
    }).for_each(true, [&](const cache::Record& record) { writer.add(record); });
    writer.finish().file.publish(home.path() / "kernels.bundle");
    fs::remove_all(home.path() / "cache");
    return home.path() / "kernels.bundle";
  }

  bool compile_started() const {
    return eventually([&] { return !tools.compiles().empty(); });
  }

  const Installation& tools = installation();
  DriverState& cuda = fresh_state("libcuda.so.1");
  DriverState& hip = fresh_state("libamdhip64.so.6");
  ScratchFolder home;
  ScopedVariable cache_dir{"ATTNJIT_CACHE_DIR", home.path() / "cache"};
  ScopedVariable nvrtc{"ATTNJIT_CUDA_PATH", tools.prefix()};
  ScopedVariable no_bundles{"ATTNJIT_BUNDLES", std::nullopt};
  ScopedVariable no_policy{"ATTNJIT_ON_MISS", std::nullopt};
  ScopedVariable no_log{"ATTNJIT_LOG", std::nullopt};
};

TEST_CASE_METHOD(Host, "block compiles the exact variant and launches on the caller's stream") {
  const CapturedErrors errors;
  {
    Runtime runtime = create(ATTNJIT_ON_MISS_BLOCK);
    run(runtime, Call(590), &home);
    CHECK(hip.last_stream == &home);
    CHECK_THAT(hip.last_forward_kernel.load(), ContainsSubstring("_q590_k590"));
    const uint64_t kernels = hip.launches;
    run(runtime, Call(590));
    const Counters counters = runtime.counters();
    CHECK(counters.calls == 2);
    CHECK(counters.generic_launches == 0);
    CHECK(counters.compiles == kernels);
    CHECK(counters.memory_hits == kernels);
    CHECK(counters.loaded_modules == kernels);
    CHECK(counters.seconds_waited > 0);
  }
  CHECK(hip.unloads == hip.loads);
  CHECK_FALSE(has_children());
  CHECK(errors.text().empty());
}

TEST_CASE_METHOD(Host, "background serves the generic variant until the exact one is loaded") {
  prewarm();
  Runtime runtime = create();
  tools.set("hold");
  run(runtime, Call(590));
  REQUIRE(compile_started());
  hip.hold_loads = true;
  run(runtime, Call(590));

  // Nor does a call wait for the load.
  tools.clear("hold");
  CHECK(eventually([&] { return hip.loads_held == 1; }));
  run(runtime, Call(590));
  CHECK(hip.generic_forward_launches == 3);
  CHECK(runtime.counters().generic_launches == 3);

  hip.hold_loads = false;
  CHECK(eventually([&] {
    run(runtime, Call(590));
    return hip.exact_forward_launches == 1;
  }));
  CHECK(runtime.counters().compiles == 1);
}

TEST_CASE_METHOD(Host, "a prewarmed length runs exactly from the first call, in any chunk") {
  prewarm(590);
  Runtime runtime = create();
  for (const int rows : {1, 4, 128, 129, 516}) run(runtime, Call(590, kMi300, rows));
  CHECK(hip.exact_forward_launches == 5);
  CHECK(runtime.counters().store_hits == runtime.counters().loaded_modules);
  CHECK(tools.compiles().empty());
  CHECK_FALSE(has_children());
}

TEST_CASE_METHOD(Host, "a bundle serves a node that has no compiler") {
  prewarm(590, "gfx942");
  prewarm(590, "sm_90");
  const ScopedVariable bundles("ATTNJIT_BUNDLES", export_bundle());
  tools.remove_compilers();
  const CapturedErrors errors;
  Runtime runtime = create();
  for (const DLDevice device : {kMi300, kH100}) {
    run(runtime, Call(590, device));
    run(runtime, Call(591, device));
  }
  for (const DriverState* driver : {&hip, &cuda}) {
    CHECK(driver->exact_forward_launches == 1);
    CHECK(driver->generic_forward_launches == 1);
  }
  CHECK(runtime.counters().bundle_hits == runtime.counters().loaded_modules);
  CHECK(errors.text().empty());
  CHECK_THROWS_WITH(
      run(runtime, Call(590, kRadeon)),
      ContainsSubstring("target gfx942, not gfx1100") && ContainsSubstring("no hiprtc"));
}

TEST_CASE_METHOD(Host, "never starts no process, and says what is missing") {
  const ScopedVariable policy("ATTNJIT_ON_MISS", "never");
  Runtime runtime = create();
  const Call call(590);
  CHECK(attnjit_run(runtime.get(), &call, Call::kAddress, SIZE_MAX, nullptr) == ATTNJIT_NOT_CACHED);
  CHECK_THAT(attnjit_last_error(), ContainsSubstring("attnjit prewarm --arch gfx942"));
  CHECK(hip.launches == 0);

  prewarm();
  for (int tokens = 100; tokens < 300; ++tokens) run(runtime, Call(tokens));
  CHECK(runtime.counters().generic_launches == 200);
  CHECK_FALSE(has_children());
}

TEST_CASE_METHOD(Host, "the log names the part of the key that differs") {
  prewarm(590);
  const ScopedVariable level("ATTNJIT_LOG", "info");
  const CapturedErrors errors;
  Runtime runtime = create(ATTNJIT_ON_MISS_NEVER);
  run(runtime, Call(591));
  CHECK_THAT(errors.text(), ContainsSubstring("has length 590, not 591"));
}

TEST_CASE_METHOD(Host, "after prepare, no row count loads anything") {
  Runtime runtime = create();
  Call call(590, kMi300, 64);
  for (DLTensor& tensor : call.tensors) tensor.data = nullptr;
  runtime.prepare(call);
  CHECK(hip.launches == 0);
  const int loads = hip.loads;
  for (const int rows : {1, 4, 64, 516}) run(runtime, Call(590, kMi300, rows));
  CHECK(hip.loads == loads);
  CHECK(hip.exact_forward_launches == 4);
}

TEST_CASE_METHOD(Host, "loads on any thread leave a graph capture unspoiled") {
  hip.capturing = cuda.capturing = true;
  Runtime runtime = create();
  for (const DLDevice device : {kMi300, kH100}) {
    CHECK(eventually([&] {
      run(runtime, Call(590, device));
      return (device.device_type == kDLROCM ? hip : cuda).exact_forward_launches > 0;
    }));
  }
  CHECK(hip.spoiled_captures + cuda.spoiled_captures == 0);
}

TEST_CASE_METHOD(Host, "past the module limit generic variants serve, and nothing is unloaded") {
  const ScopedVariable limit("ATTNJIT_MAX_MODULES", "3");
  Runtime runtime = create(ATTNJIT_ON_MISS_BLOCK);
  for (int tokens = 100; tokens < 104; ++tokens) run(runtime, Call(tokens));
  const int loads = hip.loads;
  for (int tokens = 100; tokens < 150; ++tokens) run(runtime, Call(tokens));
  CHECK(hip.exact_forward_launches == 6);
  CHECK(hip.loads == loads);
  CHECK(hip.unloads == 0);
}

TEST_CASE_METHOD(Host, "a call runs on its tensors' device, and leaves the thread's as it was") {
  Runtime runtime = create(ATTNJIT_ON_MISS_BLOCK);
  run(runtime, Call(64, kRadeon));
  CHECK(hip.last_device == 1);
  int current = -1;
  reinterpret_cast<int (*)(int*)>(symbol("libamdhip64.so.6", "hipGetDevice"))(&current);
  CHECK(current == 0);

  run(runtime, Call(64, kH100));
  void* context = &current;
  reinterpret_cast<int (*)(void**)>(symbol("libcuda.so.1", "cuCtxGetCurrent"))(&context);
  CHECK(context == nullptr);
  CHECK_THROWS_WITH(run(runtime, Call(64, kV100)), ContainsSubstring("is sm_70"));
}

TEST_CASE_METHOD(Host, "a kernel may have more than 48 KiB of shared memory on NVIDIA") {
  Runtime runtime = create(ATTNJIT_ON_MISS_BLOCK);
  Call call(256, kH100, 64, 128);
  for (DLTensor& tensor : call.tensors) tensor.dtype = {kDLFloat, 32, 1};
  run(runtime, call);
  CHECK(cuda.most_shared_bytes > 48 << 10);
}

TEST_CASE_METHOD(Host, "code that the driver rejects is compiled again, once") {
  prewarm(590);
  const CapturedErrors errors;
  Runtime runtime = create(ATTNJIT_ON_MISS_BLOCK);
  // Spoil one entry in a way that its checksum cannot show.
  jit::Jit jit(jit::Options::from_environment());
  cache::Entry entry = *jit.get(runtime::request_for(variants("gfx942", 590)[0])).entry;
  entry.bytes = "junk";
  jit.cache().put(entry);
  run(runtime, Call(590));
  CHECK(hip.exact_forward_launches == 1);
  CHECK(runtime.counters().compiles == 1);
  CHECK(errors.messages() == 1);

  Runtime later = create(ATTNJIT_ON_MISS_NEVER);
  run(later, Call(590));
  CHECK(hip.exact_forward_launches == 2);

  hip.reject_loads = 1000;
  Runtime doomed = create();
  CHECK_THROWS_WITH(run(doomed, Call(590)), ContainsSubstring("rejected the code"));
  CHECK(doomed.counters().compiles == static_cast<uint64_t>(hip.launches / 2));
}

TEST_CASE_METHOD(Host, "a broken compiler costs one warning while generic variants are cached") {
  prewarm();
  tools.set("crash");
  for (const attnjit_on_miss policy : {ATTNJIT_ON_MISS_BACKGROUND, ATTNJIT_ON_MISS_BLOCK}) {
    const CapturedErrors errors;
    {
      Runtime runtime = create(policy);
      for (const int tokens : {100, 101, 100, 101}) run(runtime, Call(tokens));
      CHECK(eventually([&] { return runtime.counters().compile_failures == 2; }));
      CHECK(runtime.counters().generic_launches == 4);
    }
    CHECK(errors.messages() == 1);
  }
}

TEST_CASE_METHOD(Host, "a cache folder that cannot be made costs one warning") {
  File::create(home.path() / "cache");
  const CapturedErrors errors;
  const ScopedVariable temp("TMPDIR", home.path());
  Runtime runtime = create();
  CHECK(eventually([&] {
    run(runtime, Call(590));
    return hip.exact_forward_launches > 0;
  }));
  CHECK(errors.messages() == 1);
}

TEST_CASE_METHOD(Host, "a host at its process limit, with nothing cached, still runs") {
  for (const fs::path& folder : {tools.prefix(), tools.file(""), home.path()}) {
    fs::permissions(folder, fs::perms::all);
  }
  const CapturedErrors errors;
  const int status = wait_for(start_child([&] {
    constexpr uid_t kNobody = 65534;  // the limit does not bind root
    const rlimit none{0, 0};
    if ((getuid() == 0 && setuid(kNobody) != 0) || setrlimit(RLIMIT_NPROC, &none) != 0) return 2;
    Runtime runtime = create();
    for (const int tokens : {590, 591}) run(runtime, Call(tokens));
    return hip.generic_forward_launches == 2 && tools.compiles().at(0) == getpid() ? 0 : 1;
  }));
  INFO(errors.text());
  CHECK(status == 0);
  CHECK(errors.messages() == 1);
}

TEST_CASE_METHOD(Host, "a tuned tile is used, and one that does not fit is not") {
  const templates::Variant untuned = variants("gfx942", 590)[0];
  const templates::Tile tuned = tile_candidates(untuned).back();
  REQUIRE(tuned != untuned.tile);
  templates::Tile huge = tuned;
  huge.waves = 64;
  for (const auto& [stored, used] : {std::pair(tuned, tuned), std::pair(huge, untuned.tile)}) {
    jit::Jit jit(jit::Options::from_environment());
    runtime::store_tuned_tile(jit, untuned, stored);
    Runtime runtime = create(ATTNJIT_ON_MISS_BLOCK);
    run(runtime, Call(590));
    CHECK_THAT(hip.last_forward_kernel.load(), ContainsSubstring(to_string(used)));
  }
}

TEST_CASE_METHOD(Host, "a job records each signature once") {
  const ScopedVariable record("ATTNJIT_RECORD", home.path() / "record.txt");
  Runtime runtime = create();
  for (const int tokens : {76, 590, 76, 590}) run(runtime, Call(tokens));
  std::istringstream lines(read_file(home.path() / "record.txt"));
  std::vector<int> lengths;
  for (std::string line; std::getline(lines, line);) {
    if (!line.starts_with('#')) lengths.push_back(templates::parse_signature(line).keys);
  }
  CHECK(lengths == std::vector{76, 590});
}

TEST_CASE_METHOD(Host, "threads on several devices compile and load each kernel once") {
  Runtime runtime = create();
  std::vector<std::future<void>> threads;
  for (int thread = 0; thread < 6; ++thread) {
    threads.push_back(std::async(std::launch::async, [&, thread] {
      const DLDevice device = std::array{kMi300, kRadeon, kH100}[thread % 3];
      for (int i = 0; i < 200; ++i) {
        if (i == 100) runtime.prepare(Call(60, device));
        run(runtime, Call(60 + (i + thread) % 5, device));
        runtime.counters();
      }
    }));
  }
  for (auto& thread : threads) thread.get();
  for (const DLDevice device : {kMi300, kRadeon, kH100}) {
    for (int tokens = 60; tokens < 65; ++tokens) runtime.prepare(Call(tokens, device));
  }
  const Counters counters = runtime.counters();
  CHECK(counters.calls == 1200);
  CHECK(counters.loaded_modules == static_cast<uint64_t>(hip.loads + cuda.loads));
  CHECK(counters.loaded_modules == tools.compiles().size());
}

#ifdef COUNTS_ALLOCATIONS
TEST_CASE_METHOD(Host, "a warm call allocates nothing") {
  const ScopedVariable record("ATTNJIT_RECORD", home.path() / "record.txt");
  Runtime runtime = create(ATTNJIT_ON_MISS_BLOCK);
  for (const DLDevice device : {kMi300, kH100}) {
    const long cold = allocations;
    run(runtime, Call(590, device));
    const long warm = allocations;
    run(runtime, Call(590, device, 65));
    const long after = allocations;
    CHECK(warm > cold);
    CHECK(after == warm);
  }
}
#endif

TEST_CASE_METHOD(Host, "destroying a runtime, or exiting, ends a compile under way") {
  prewarm();
  tools.set("hold");
  {
    Runtime runtime = create();
    run(runtime, Call(590));
    REQUIRE(compile_started());
  }
  CHECK_FALSE(has_children());

  tools.clear("compiles");
  CHECK(wait_for(start_child([&] {
          static Runtime& never_destroyed = *new Runtime(create());
          run(never_destroyed, Call(590));
          return compile_started() ? 0 : 1;
        })) == 0);
  CHECK_FALSE(is_running(tools.compiles().at(0)));
}

TEST_CASE_METHOD(Host, "a fork during a compile harms neither parent nor child") {
  prewarm();
  const ScratchFolder temp;
  const ScopedVariable tmpdir("TMPDIR", temp.path());
  Runtime runtime = create();
  const auto destroy = [&] {
    const Runtime destroyed = std::move(runtime);
    return 0;
  };
  tools.set("hold");
  run(runtime, Call(590));
  REQUIRE(compile_started());
  CHECK(wait_for(start_child([] { return 0; })) == 0);
  CHECK(wait_for(start_child(destroy)) == 0);
  CHECK(wait_for(start_child([&] { return static_cast<int>(runtime.counters().calls); })) == 0);
  CHECK(is_running(tools.compiles().at(0)));

  tools.clear("hold");
  CHECK(eventually([&] { return runtime.counters().compiles == 1; }));
  CHECK(wait_for(start_child(destroy)) == 0);
  CHECK_FALSE(fs::is_empty(temp.path()));  // the idle worker still has its folder
  CHECK(wait_for(start_child([&] {
          Source source;
          source.text = "the child's own";
          source.target = "gfx942";
          return runtime.compile(source).size() > 0 ? 0 : 1;
        })) == 0);
  CHECK(runtime.counters().compile_failures == 0);
}

TEST_CASE_METHOD(Host, "attnjit_compile passes options and uses the cache") {
  const attnjit_header header{"a.h", "text"};
  const char* define = "-DBLOCK=256";
  Source source;
  source.text = "own kernel";
  source.target = "h100";
  source.headers = &header;
  source.header_count = 1;
  source.options = &define;
  source.option_count = 1;
  CHECK_THROWS_WITH(create(ATTNJIT_ON_MISS_NEVER).compile(source), ContainsSubstring("never"));
  const Code code = create().compile(source);
  CHECK_THAT(static_cast<const char*>(code.data()),
             ContainsSubstring("--gpu-architecture=sm_90a --no-cache -DBLOCK=256"));
  tools.remove_compilers();
  CHECK(create(ATTNJIT_ON_MISS_NEVER).compile(source).size() == code.size());
}

TEST_CASE_METHOD(Host, "a bad call gets a status and its cause, before any launch") {
  Runtime runtime = create(ATTNJIT_ON_MISS_BLOCK);
  const auto refused = [&](attnjit_status status, const char* cause, void (*spoil)(Call&)) {
    Call call(64);
    spoil(call);
    CHECK(attnjit_run(runtime.get(), &call, Call::kAddress, SIZE_MAX, nullptr) == status);
    CHECK_THAT(attnjit_last_error(), ContainsSubstring(cause));
  };
  constexpr attnjit_status kInvalid = ATTNJIT_INVALID_ARGUMENT, kUnsupported = ATTNJIT_UNSUPPORTED;
  refused(kInvalid, "sizeof(attnjit_attention)", [](Call& c) { c.struct_size = 0; });
  refused(kInvalid, "q is missing", [](Call& c) { c.q = nullptr; });
  refused(kInvalid, "out", [](Call& c) { c.out = nullptr; });
  refused(kInvalid, "v has no data", [](Call& c) { c.tensors[2].data = nullptr; });
  refused(kInvalid, "k has no shape", [](Call& c) { c.tensors[1].shape = nullptr; });
  refused(kInvalid, "dimension 0 of q is -1", [](Call& c) { c.shape[0] = -1; });
  refused(kInvalid, "bias is on another device", [](Call& c) { c.tensors[4].device = kRadeon; });
  refused(kInvalid, "no GPU 2", [](Call& c) {
    for (DLTensor& tensor : c.tensors) tensor.device.device_id = 2;
  });
  refused(kUnsupported, "k is on the CPU", [](Call& c) { c.tensors[1].device = {kDLCPU, 0}; });
  refused(kUnsupported, "float64", [](Call& c) { c.tensors[0].dtype = {kDLFloat, 64, 1}; });
  refused(kUnsupported, "9 dimensions", [](Call& c) { c.tensors[0].ndim = 9; });
  refused(kUnsupported, "128", [](Call& c) { c.shape[3] = 129; });

  const Call call(64);
  const size_t bytes = runtime.workspace_size(call);
  CHECK_THROWS_WITH(runtime.run(call, Call::kAddress, bytes - 1, nullptr),
                    ContainsSubstring("needs " + std::to_string(bytes)));
  CHECK_THROWS_WITH(runtime.run(call, reinterpret_cast<void*>(8), bytes, nullptr),
                    ContainsSubstring("aligned"));
  CHECK(attnjit_run(nullptr, &call, nullptr, 0, nullptr) == kInvalid);
  runtime.run(Call(64, kMi300, 0), nullptr, 0, nullptr);
  CHECK(hip.launches == 0);

  hip.fail_launches = 1;
  CHECK(attnjit_run(runtime.get(), &call, Call::kAddress, bytes, nullptr) == ATTNJIT_DEVICE_ERROR);
  const ScopedVariable policy("ATTNJIT_ON_MISS", "sometimes");
  CHECK_THROWS_WITH(create(), ContainsSubstring("ATTNJIT_ON_MISS is 'sometimes'"));
}

TEST_CASE_METHOD(Host, "structs of earlier and later releases are understood") {
  struct {
    attnjit_options known;
    size_t added;
  } later{{sizeof later}, 0};
  CHECK_NOTHROW(Runtime(later.known));
  later.added = 1;
  CHECK_THROWS_WITH(Runtime(later.known), ContainsSubstring("does not have"));

  attnjit_counters earlier{offsetof(attnjit_counters, generic_launches), 7, 7};
  CHECK(attnjit_get_counters(create().get(), &earlier) == ATTNJIT_OK);
  CHECK(earlier.calls == 0);
  CHECK(earlier.generic_launches == 7);
}

}  // namespace
}  // namespace attnjit
