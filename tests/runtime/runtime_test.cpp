// How calls get their kernels: miss policies, caches, threads and processes.

#include <sys/resource.h>
#include <unistd.h>

#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <cstring>
#include <future>
#include <set>
#include <sstream>

#include "host.hpp"
#include "jit/linker.hpp"
#include "templates/ops/attention/attention.hpp"
#include "templates/source.hpp"

namespace attnjit {
namespace {

using Catch::Matchers::ContainsSubstring;
using namespace mocks;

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

TEST_CASE_METHOD(Host, "a prewarmed length has its own kernels from the first call, in any chunk") {
  prewarm(590);
  Runtime runtime = create();
  for (const int rows : {1, 4, 128, 129, 516}) run(runtime, Call(590, kMi300, rows));
  CHECK(hip.exact_forward_launches == 3);  // on AMD, few rows have only a generic kernel
  CHECK(runtime.counters().generic_launches == 0);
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

TEST_CASE_METHOD(Host, "with no NVRTC, all kernels of a call come from one version of it") {
  jit::Jit jit(jit::Options::from_environment());
  const auto put = [&](const templates::Variant& variant, const std::string& version) {
    const jit::Request request = runtime::request_for(variant);
    cache::Entry entry{.key = jit::make_key(content_digest(request), version),
                       .description = {.name = request.name, .target = "sm_90", .runtime = version},
                       .bytes = fmt::format("MOCK {}, {}", version, request.name) + '\0'};
    jit.cache().put(entry);
  };
  // The newer version has all kernels of one length, and of the other all but the main ones.
  for (const int tokens : {590, 591}) {
    for (const templates::Variant& variant : variants("sm_90", tokens)) {
      put(variant, "NVRTC 12.4");
      if (tokens == 591 || variant.role() != "forward") put(variant, "NVRTC 13.0");
    }
  }
  tools.remove_compilers();
  static std::set<std::string> versions;
  cuda.observe = [](const Launch* launch) {
    versions.emplace(launch->code, std::strcspn(launch->code, ","));
  };
  Runtime runtime = create();
  for (const int tokens : {590, 591, 590}) {
    versions.clear();
    cuda.launches = 0;
    run(runtime, Call(tokens, kH100));
    CHECK(cuda.launches > 1);
    CHECK(versions == std::set<std::string>{tokens == 590 ? "MOCK NVRTC 12.4" : "MOCK NVRTC 13.0"});
  }
}

TEST_CASE_METHOD(Host, "relative paths mean what they did when the runtime was created") {
  const ScratchFolder elsewhere;
  const ScopedVariable record("ATTNJIT_RECORD", "record.txt");
  CHECK(wait_for(start_child([&] {
          fs::current_path(home.path());
          Options options;
          options.cache_dir = "relative";
          Runtime runtime(options);
          fs::current_path(elsewhere.path());
          return eventually([&] {
            run(runtime, Call(590));
            return hip.exact_forward_launches > 0;
          })
                     ? 0
                     : 1;
        })) == 0);
  CHECK(fs::is_empty(elsewhere.path()));
  CHECK(fs::exists(home.path() / "record.txt"));

  const ScopedVariable moved("ATTNJIT_CACHE_DIR", home.path() / "relative");
  const ScopedVariable no_record("ATTNJIT_RECORD", std::nullopt);
  Runtime later = create(ATTNJIT_ON_MISS_NEVER);
  run(later, Call(590));
  CHECK(hip.exact_forward_launches == 1);
}

TEST_CASE_METHOD(Host, "never starts no process, and says what is missing") {
  const ScopedVariable policy("ATTNJIT_ON_MISS", "never");
  Runtime runtime = create();
  const Call call(590);
  CHECK(attnjit_run(runtime.get(), &call, Call::kWorkspace, SIZE_MAX, nullptr) ==
        ATTNJIT_NOT_CACHED);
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
  CHECK(hip.exact_forward_launches == 2);
  CHECK(runtime.counters().generic_launches == 0);
}

TEST_CASE_METHOD(Host, "attnjit_call_load waits only for what a run would") {
  prewarm();
  tools.set("hold");
  Runtime runtime = create();
  const Call given(590);
  const attnjit_tensor tensors[] = {
      {"q", given.q}, {"k", given.k}, {"v", given.v}, {"bias", given.bias}, {"out", given.out}};
  const attnjit_call call = {sizeof call, "attention", tensors, std::size(tensors)};
  REQUIRE(attnjit_call_load(runtime.get(), &call) == ATTNJIT_OK);
  CHECK((compile_started() && hip.launches == 0));
  const int loads = hip.loads;
  run(runtime, given);
  CHECK((hip.loads == loads && hip.generic_forward_launches == 1));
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

TEST_CASE("only the source of an exact variant asks the compiler to link it") {
  const templates::Variant exact = Host::variants("gfx942", 590)[0];
  CHECK(source(exact).find(jit::kLinkMarker) != std::string::npos);
  CHECK(source(generic_of(exact)).find(jit::kLinkMarker) == std::string::npos);
}

TEST_CASE_METHOD(Host, "a job records each signature once") {
  const ScopedVariable record("ATTNJIT_RECORD", home.path() / "record.txt");
  Runtime runtime = create();
  for (const int tokens : {76, 590, 76, 590}) run(runtime, Call(tokens));
  std::istringstream lines(read_file(home.path() / "record.txt"));
  std::vector<int> lengths;
  for (std::string line; std::getline(lines, line);) {
    if (!line.starts_with('#'))
      lengths.push_back(templates::parse_signature(line).as<templates::attention::Fields>().keys);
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

TEST_CASE_METHOD(Host, "a fork during a compile harms neither parent nor child", "[fork]") {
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
             ContainsSubstring("--gpu-architecture=sm_90a --no-cache ") &&
                 ContainsSubstring(" -DBLOCK=256\n"));
  tools.remove_compilers();
  CHECK(create(ATTNJIT_ON_MISS_NEVER).compile(source).size() == code.size());
}

}  // namespace
}  // namespace attnjit
