// What differs between ROCm versions and layouts, on mocks. tests/rocm has the real libraries.

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include "jit/jit.hpp"
#include "jit/linker.hpp"
#include "mocks/installation.hpp"
#include "support/file.hpp"

namespace attnjit::jit {
namespace {

namespace fs = std::filesystem;
using Catch::Matchers::ContainsSubstring;
using namespace mocks;
using mocks::Installation;  // not the compiler layer's

struct Machine {
  Installation tools;
  ScratchFolder home;
  ScopedVariable rocm{"ATTNJIT_ROCM_PATH", tools.prefix()};
  ScopedVariable bundles{"ATTNJIT_BUNDLES", std::nullopt};
  Options options = Options::from_environment(home.path() / "cache");
  Request request{.target = "gfx942", .source = "kernel", .name = "probe"};

  fs::path add(const fs::path& name) const {
    fs::path file = fs::canonical(home.path()) / name;
    fs::create_directories(file.parent_path());
    File::create(file);
    return file;
  }
};

TEST_CASE_METHOD(Machine, "a source is compiled whole if comgr fails, crashes or links nonsense") {
  fs::copy_file(tools.file("libhiprtc.so.6"), tools.file("libamd_comgr.so.3"));
  tools.set(GENERATE("link-fails", "link-crashes", "no-fault"));
  request.source = fmt::format("first half{}second half", kLinkMarker);
  const std::string code(Jit(options).get(request).bytes());
  CHECK(fs::exists(tools.file("linked")));
  CHECK_THAT(code, ContainsSubstring("first half") && ContainsSubstring("second half"));
}

TEST_CASE_METHOD(Machine, "hiprtc keeps its builtin header before ROCm 6.3") {
  const auto [version, keeps] = GENERATE(table<std::string, bool>(
      {{"60032830", true}, {"60241134", true}, {"60342134", false}, {"70051831", false}}));
  tools.set("version", version);
  request.options = {"--hiprtc-no-builtin-header", "-O2"};
  Jit jit(options);
  const Code code = jit.get(request);
  CHECK((code.bytes().find("no-builtin-header") == std::string::npos) == keeps);
  CHECK(code.key() == jit.key(request));
}

TEST_CASE_METHOD(Machine, "an assumed runtime finds that version's entries, and compiles nothing") {
  Jit(options).get(request);
  const ScopedVariable none("ATTNJIT_ROCM_PATH", home.path());
  CHECK_THROWS_WITH(Jit(options).is_cached(request), ContainsSubstring("PyTorch wheel") &&
                                                         ContainsSubstring("container") &&
                                                         ContainsSubstring("conda-forge"));
  options.assumed_runtimes = {parse_runtime_version("6.4.1")};
  CHECK(Jit(options).is_cached(request));

  const ScopedVariable present("ATTNJIT_ROCM_PATH", tools.prefix());
  options.assumed_runtimes = {parse_runtime_version("7.2.53211")};
  CHECK_THROWS_WITH(Jit(options).get(request), ContainsSubstring("HIP 6.4.1, not HIP 7.2.53211"));
  CHECK(tools.compiles().size() == 1);
}

TEST_CASE("a runtime version is read as doctor and PyTorch show it") {
  for (const char* text :
       {"6.4.43482", "HIP 6.4.43482", "hip6.4.43482", "6.4.43482-0f2d60242", " 6.4.43482\r\n"}) {
    CHECK(parse_runtime_version(text).name == "HIP 6.4.43482");
  }
  for (const char* text : {"12.8", "NVRTC 12.8", "12.8.93", "CUDA 12.8"}) {
    CHECK(parse_runtime_version(text).name == "NVRTC 12.8");
  }
  for (const char* text : {"", "7", "7.2", "7.2.", "7.2.x", "ROCm 7.2.0", "7.2.1.4", "latest"}) {
    CHECK_THROWS_WITH(parse_runtime_version(text), ContainsSubstring("is no runtime version"));
  }
}

TEST_CASE_METHOD(Machine, "of TheRock's folders, `core` is taken, or else the highest version") {
  const ScopedVariable prefix("ATTNJIT_ROCM_PATH", home.path());
  add("core-7.9/lib/libamdhip64.so.7");
  const fs::path highest = add("core-7.10/lib/libamdhip64.so.7");
  CHECK(find_toolchain(Platform::kHip).runtime == highest);
  fs::create_directory_symlink("core-7.9", home.path() / "core");
  CHECK(find_toolchain(Platform::kHip).runtime.parent_path().parent_path().filename() ==
        "core-7.9");
}

TEST_CASE_METHOD(Machine, "of two comgrs in one folder, each HIP gets its own") {
  const ScopedVariable prefix("ATTNJIT_ROCM_PATH", home.path());
  const fs::path two = add("lib/libamd_comgr.so.2"), three = add("lib/libamd_comgr.so.3");
  add("lib/libamdhip64.so.6.3.42134");
  CHECK(comgr_of(find_toolchain(Platform::kHip)) == two);
  add("lib/libamdhip64.so.6.4.43484");
  CHECK(comgr_of(find_toolchain(Platform::kHip)) == three);
}

}  // namespace
}  // namespace attnjit::jit
