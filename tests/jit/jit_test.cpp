// The Jit, with real workers and a real cache, and a compiler that misbehaves on demand.

#include "jit/jit.hpp"

#include <unistd.h>

#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <csignal>
#include <fstream>
#include <future>
#include <set>
#include <thread>

#include "jit/worker_pool.hpp"
#include "mocks/installation.hpp"
#include "support/dynamic_library.hpp"
#include "support/file.hpp"

namespace attnjit::jit {
namespace {

namespace fs = std::filesystem;
using Catch::Matchers::ContainsSubstring;
using namespace mocks;
using mocks::Installation;  // not the compiler layer's

Request request(int number = 0, const char* target = "gfx942") {
  return {.target = target, .source = "kernel " + std::to_string(number), .name = "probe"};
}

struct Node {
  Installation tools;
  ScratchFolder home;
  ScopedVariable rocm{"ATTNJIT_ROCM_PATH", tools.prefix()};
  ScopedVariable cuda{"ATTNJIT_CUDA_PATH", tools.prefix()};
  ScopedVariable bundles{"ATTNJIT_BUNDLES", std::nullopt};
  ScopedVariable log{"ATTNJIT_LOG", std::nullopt};
  Options options = [this] {
    Options result = Options::from_environment(home.path() / "cache");
    result.workers = 4;
    return result;
  }();

  size_t workers_used() const {
    const std::vector<pid_t> all = tools.compiles();
    return std::set(all.begin(), all.end()).size();
  }
  bool compiles_reach(size_t count) const {
    return eventually([&] { return tools.compiles().size() >= count; });
  }
};

std::future<Code> get_async(Jit& jit, int number) {
  return std::async(std::launch::async, [&jit, number] { return jit.get(request(number)); });
}

TEST_CASE_METHOD(Node, "a request is compiled once, then found in memory, then in the store") {
  {
    Jit jit(options);
    CHECK_FALSE(jit.is_cached(request()));
    const Code code = jit.get(request());
    CHECK(code.origin == Origin::kCompiled);
    CHECK(code.key() == jit.key(request()));
    CHECK_THAT(std::string(code.bytes()), ContainsSubstring("--offload-arch=gfx942"));
    CHECK(jit.get(request()).origin == Origin::kMemory);
  }
  Jit warm(options);
  CHECK(warm.get(request()).origin == Origin::kStore);
  CHECK(warm.counters().workers_started == 0);
  CHECK_FALSE(has_children());
  for (const fs::path& library : loaded_libraries()) {
    CHECK_FALSE(library.native().starts_with(tools.prefix().native()));
  }
  CHECK(tools.compiles().size() == 1);
}

TEST_CASE_METHOD(Node, "every input changes the key, and no label or path does") {
  Jit jit(options);
  const Request base{
      .target = "gfx942", .source = "a", .headers = {{"h", "x"}}, .options = {"-a", "-b"}};
  std::vector<Request> changed(8, base);
  changed[0].target = "gfx90a";
  changed[1].arch = "gfx942x";
  changed[2].source = "b";
  changed[3].headers[0].name = "g";
  changed[4].headers[0].text = "y";
  changed[5].options = {"-b", "-a"};
  changed[6].options = {"-a-b"};
  changed[7].abi_version = 2;
  std::set<cache::Key> keys{jit.key(base)};
  for (const Request& other : changed) keys.insert(jit.key(other));
  CHECK(keys.size() == 9);

  const Installation elsewhere;
  const ScopedVariable moved("ATTNJIT_ROCM_PATH", elsewhere.prefix());
  Request labelled = base;
  labelled.name = "another name";
  CHECK(Jit(Options::from_environment(home.path() / "other")).key(labelled) == jit.key(base));
}

TEST_CASE_METHOD(Node, "another runtime version misses, and the explanation names both") {
  Jit(options).get(request());
  const Installation newer;
  newer.set("version", "70051831");
  const ScopedVariable chosen("ATTNJIT_ROCM_PATH", newer.prefix());
  Jit jit(options);
  CHECK_FALSE(jit.is_cached(request()));
  CHECK_THAT(jit.explain_miss(request()),
             ContainsSubstring("runtime version HIP 6.4.1, not HIP 7.0.51831"));
}

TEST_CASE_METHOD(Node, "a changed compiler makes local entries miss, and a removed one does not") {
  Jit(options).get(request());
  std::ofstream(tools.file("libhiprtc.so.6"), std::ios::app) << "patched";
  CHECK(Jit(options).get(request()).origin == Origin::kCompiled);
  tools.remove_compilers();
  Jit jit(options);
  CHECK(jit.get(request()).origin == Origin::kStore);
  CHECK_THROWS_WITH(jit.get(request(1)), ContainsSubstring("no hiprtc beside"));
}

TEST_CASE_METHOD(Node, "a node with no NVRTC takes any version that its driver can load") {
  CHECK(Jit(options).get(request(0, "sm_90")).entry->description.runtime == "NVRTC 13.1");
  tools.remove_compilers();
  for (const int major : {12, 13, 14}) {
    Jit jit(options);
    jit.set_cuda_driver_major(major);
    CHECK(jit.is_cached(request(0, "sm_90")) == (major >= 13));
  }

  Jit jit(options);
  jit.set_cuda_driver_major(13);
  CHECK(jit.borrowable_versions(Platform::kHip).empty());
  std::vector<std::string> serving;
  Request pinned = request(0, "sm_90");
  for (const std::string& version : jit.borrowable_versions(Platform::kCuda)) {
    pinned.borrowed_version = version;
    if (jit.is_cached(pinned)) serving.push_back(version);
  }
  CHECK(serving == std::vector<std::string>{"NVRTC 13.1"});
}

TEST_CASE_METHOD(Node, "a HIP runtime older than 6 is refused") {
  tools.set("version", "50221153");
  CHECK_THROWS_WITH(Jit(options).get(request()), ContainsSubstring("ROCm 5.2, which is too old"));
}

TEST_CASE_METHOD(Node, "workers are reused, run side by side, and keep to their limit") {
  options.workers = 3;
  Jit jit(options);
  tools.set("hold");
  std::vector<std::future<Code>> results;
  for (int i = 0; i < 12; ++i) results.push_back(get_async(jit, i));
  CHECK(compiles_reach(3));
  tools.clear("hold");
  for (int i = 0; i < 12; ++i) {
    CHECK_THAT(results[i].get().bytes().data(), Catch::Matchers::EndsWith(request(i).source));
  }
  CHECK(workers_used() == 3);
}

TEST_CASE_METHOD(Node, "32 processes that want the same 8 keys compile 8 times") {
  tools.set("hold");
  std::vector<pid_t> children;
  for (int child = 0; child < 32; ++child) {
    children.push_back(start_child([&] {
      Jit jit(options);
      for (int i = 0; i < 8; ++i) jit.get(request((child + i) % 8));
      return 0;
    }));
  }
  CHECK(compiles_reach(8));
  tools.clear("hold");
  for (const pid_t child : children) CHECK(wait_for(child) == 0);
  CHECK(tools.compiles().size() == 8);
}

TEST_CASE_METHOD(Node,
                 "a compiler that crashes, exits, babbles or hangs is an error with its cause") {
  const ScratchFolder temp;
  const ScopedVariable tmpdir("TMPDIR", temp.path());
  const auto fails = [&](const char* fault, const char* cause) {
    Jit jit(options);
    tools.set(fault);
    CHECK_THROWS_WITH(jit.get(request()), ContainsSubstring(cause));
    tools.clear(fault);
    CHECK(jit.counters().compile_failures == 1);
    CHECK_FALSE(jit.is_cached(request()));
    CHECK_FALSE(has_children());
    CHECK(fs::is_empty(temp.path()));
  };
  fails("crash", "signal 11 (Segmentation fault)\nlast words");
  fails("exit", "exited with status 3");
  fails("babble", "malformed");
  options.timeout = std::chrono::milliseconds(300);
  fails("hold", "did not finish in 0.3 s");
}

TEST_CASE_METHOD(Node, "a worker that died while idle is replaced") {
  Jit jit(options);
  jit.get(request(0));
  kill(tools.compiles()[0], SIGKILL);
  CHECK(jit.get(request(1)).origin == Origin::kCompiled);
  CHECK(jit.counters().compile_failures == 0);
}

TEST_CASE_METHOD(Node, "cancel ends running and waiting compiles, and their workers") {
  options.workers = 1;
  Jit jit(options);
  tools.set("hold");
  auto first = get_async(jit, 0), same = get_async(jit, 0), other = get_async(jit, 1);
  CHECK(compiles_reach(1));
  jit.cancel();
  for (auto* result : {&first, &same, &other}) {
    CHECK_THROWS_WITH(result->get(), ContainsSubstring("cancelled"));
  }
  CHECK_FALSE(has_children());
}

TEST_CASE_METHOD(Node, "a stuck worker leaves, with its files, when its host is killed") {
  const ScratchFolder temp;
  const ScopedVariable tmpdir("TMPDIR", temp.path());
  tools.set("hold");
  const pid_t host = start_child([&] { return Jit(options).get(request()).bytes().empty(); });
  REQUIRE(compiles_reach(1));
  kill(host, SIGKILL);
  CHECK(wait_for(host) == -SIGKILL);
  CHECK(eventually([&] { return !is_running(tools.compiles()[0]); }));
  CHECK(fs::is_empty(temp.path()));
}

TEST_CASE_METHOD(Node, "time that the host spends suspended does not count against a compile") {
  options.timeout = std::chrono::milliseconds(2000);
  tools.set("hold");
  const pid_t host = start_child([&] { return Jit(options).get(request()).bytes().empty(); });
  REQUIRE(compiles_reach(1));
  kill(host, SIGSTOP);
  tools.clear("hold");
  std::this_thread::sleep_for(options.timeout);
  kill(host, SIGCONT);
  CHECK(wait_for(host) == 0);
}

TEST_CASE_METHOD(Node, "variables that change a compiler's output do not reach it") {
  const ScopedVariable appended("HIPRTC_COMPILE_OPTIONS_APPEND", "-O0");
  const std::string seen(Jit(options).get(request()).bytes());
  CHECK_THAT(seen, !ContainsSubstring("HIPRTC_COMPILE_OPTIONS_APPEND"));
  CHECK_THAT(seen, ContainsSubstring("AMD_COMGR_CACHE=0"));
}

TEST_CASE_METHOD(Node, "a host with odd surroundings can compile") {
  CHECK(wait_for(start_child([&] {
          setenv("TMPDIR", (home.path() / "absent").c_str(), 1);
          std::signal(SIGCHLD, SIG_IGN);
          for (const int stream : {0, 1, 2}) close(stream);
          return Jit(options).get(request()).origin == Origin::kCompiled ? 0 : 1;
        })) == 0);
}

TEST_CASE_METHOD(Node, "with no worker, a strict Jit fails and a lenient one compiles in process") {
  options.worker = home.path() / "absent";
  // In a child, which keeps the libraries that it loads to itself.
  const CapturedErrors errors;
  CHECK(wait_for(start_child([&] {
          Jit jit(options);
          for (const int i : {0, 1}) jit.get(request(i), WithoutWorker::kCompileInProcess);
          return tools.compiles() == std::vector{getpid(), getpid()} ? 0 : 1;
        })) == 0);
  CHECK(errors.messages() == 1);
  CHECK_THAT(errors.text(), ContainsSubstring("cannot start"));

  options.cache.must_store = true;
  Jit strict(options);
  CHECK_FALSE(strict.is_cached(request()));
  CHECK_THROWS_WITH(strict.get(request(), WithoutWorker::kCompileInProcess),
                    ContainsSubstring("cannot start"));
}

TEST_CASE_METHOD(Node, "when no more workers can start, those running do all the work") {
  options.worker = home.path() / "worker";
  fs::create_symlink(default_worker(), options.worker);
  Jit jit(options);
  const CapturedErrors errors;
  tools.set("hold");
  std::vector<std::future<Code>> results;
  results.push_back(get_async(jit, 0));
  CHECK(compiles_reach(1));
  fs::remove(options.worker);
  for (int i = 1; i < 5; ++i) results.push_back(get_async(jit, i));
  CHECK(eventually([&] { return errors.messages() > 0; }));
  tools.clear("hold");
  for (auto& result : results) CHECK(result.get().origin == Origin::kCompiled);
  CHECK(workers_used() == 1);
  CHECK(errors.messages() == 1);
}

TEST_CASE_METHOD(Node, "requests that would escape the key or the scratch folder are refused") {
  Jit jit(options);
  const auto refused = [&](Request bad, const char* cause) {
    bad.target = "gfx942";
    CHECK_THROWS_WITH(jit.get(bad), ContainsSubstring(cause));
  };
  refused({.options = {"-I/usr/include"}}, "pass them as headers");
  refused({.options = {"--offload-arch=gfx90a"}}, "use the target");
  refused({.headers = {{"folder/", ""}}}, "not a file's");
  refused({.include_dirs = {"../up"}}, "not among the headers");
  refused({.include_dirs = {"/usr/include"}}, "not among the headers");
  refused({.headers = {{"a.h", "1"}, {"a.h", "2"}}}, "two headers");
  refused({.source = std::string("a\0b", 3)}, "zero byte");
  CHECK(tools.compiles().empty());
}

TEST_CASE_METHOD(Node, "the toolchains of PyTorch's wheels are found") {
  const ScopedVariable no_rocm("ATTNJIT_ROCM_PATH", std::nullopt),
      no_path("ROCM_PATH", std::nullopt);
  const ScopedVariable no_cuda("ATTNJIT_CUDA_PATH", std::nullopt),
      no_home("CUDA_HOME", std::nullopt);
  const ScopedVariable no_cuda_path("CUDA_PATH", std::nullopt), venv("VIRTUAL_ENV", home.path());
  const fs::path site = fs::canonical(home.path()) / "lib/python3.12/site-packages";
  const auto add = [&](const char* file) {
    fs::create_directories((site / file).parent_path());
    File::create(site / file);
    return site / file;
  };

  const fs::path nvrtc = add("nvidia/cuda_nvrtc/lib/libnvrtc.so.12");
  add("nvidia/cuda_nvrtc/lib/libnvrtc.alt.so.12");
  add("nvidia/cuda_nvrtc/lib/libnvrtc-builtins.so.12.8");
  CHECK(find_toolchain(Platform::kCuda).compiler == nvrtc);
  CHECK(version_from_file_names(find_toolchain(Platform::kCuda)) == "NVRTC 12.8");

  add("_rocm_sdk_core/lib/libamdhip64.so.7");
  const fs::path sdk_hiprtc = add("_rocm_sdk_core/lib/libhiprtc.so.7");
  CHECK(find_toolchain(Platform::kHip).compiler == sdk_hiprtc);

  add("torch/lib/libamdhip64.so");
  const fs::path torch_hiprtc = add("torch/lib/libhiprtc.so");
  const fs::path comgr = add("torch/lib/libamd_comgr.so");
  CHECK(find_toolchain(Platform::kHip).compiler == torch_hiprtc);
  CHECK(find_toolchain(Platform::kHip).helpers == std::vector{comgr});

  const ScopedVariable rocm_path("ROCM_PATH", tools.prefix());
  CHECK(find_toolchain(Platform::kHip).origin == "ROCM_PATH");
  const ScopedVariable wrong("ATTNJIT_ROCM_PATH", home.path() / "absent");
  CHECK_THAT(find_toolchain(Platform::kHip).problem, ContainsSubstring("ATTNJIT_ROCM_PATH is"));
}

TEST_CASE_METHOD(Node, "the HIP runtime that the host loaded beats every variable") {
  const Installation hosts;
  hosts.set("version", "60241133");
  CHECK(wait_for(start_child([&] {
          const DynamicLibrary hip(hosts.file("libamdhip64.so.6"), ErrorCode::kDevice);
          return Jit(options).get(request()).entry->description.runtime == "HIP 6.2.41133" ? 0 : 1;
        })) == 0);
  CHECK(hosts.compiles().size() == 1);
  CHECK(tools.compiles().empty());
}

}  // namespace
}  // namespace attnjit::jit
