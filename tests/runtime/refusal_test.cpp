// A call that cannot run says so before its first launch, and not as a fault of the device, so that
// a host can fall back on its own code.

#include <sys/resource.h>

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <csignal>

#include "host.hpp"
#include "runtime/user_request.hpp"

namespace attnjit {
namespace {

using Catch::Matchers::ContainsSubstring;
using namespace mocks;

attnjit_status status_of(const Runtime& runtime, const Call& call) {
  return attnjit_run(runtime.get(), &call, Call::kWorkspace, SIZE_MAX, nullptr);
}

TEST_CASE_METHOD(Host, "a GPU that is too old is unsupported in every call") {
  const Runtime runtime = create();
  const Call call(64, kV100);
  size_t bytes = 0;
  CHECK(attnjit_workspace_size(runtime.get(), &call, &bytes) == ATTNJIT_UNSUPPORTED);
  CHECK(attnjit_prepare(runtime.get(), &call) == ATTNJIT_UNSUPPORTED);
  CHECK(status_of(runtime, call) == ATTNJIT_UNSUPPORTED);
}

TEST_CASE_METHOD(Host, "a missing compiler is the compiler's error") {
  tools.remove_compilers();
  for (const DLDevice device : {kMi300, kH100}) {
    CHECK(status_of(create(), Call(64, device)) == ATTNJIT_COMPILER_ERROR);
  }
  CHECK(hip.launches + cuda.launches == 0);
}

TEST_CASE_METHOD(Host, "no room for temporary files is the compiler's error") {
  CHECK(wait_for(start_child([&] {
          const rlimit none{0, 0};
          std::signal(SIGXFSZ, SIG_IGN);
          setrlimit(RLIMIT_FSIZE, &none);
          return static_cast<int>(status_of(create(), Call(64)));
        })) == ATTNJIT_COMPILER_ERROR);
}

TEST_CASE_METHOD(Host, "a compile that failed is not tried again by the next calls") {
  const CapturedErrors errors;
  const Runtime runtime = create(GENERATE(ATTNJIT_ON_MISS_BACKGROUND, ATTNJIT_ON_MISS_BLOCK));
  tools.set("crash");
  REQUIRE(status_of(runtime, Call(590)) == ATTNJIT_COMPILER_ERROR);
  const std::string cause = attnjit_last_error();
  const size_t compiles = tools.compiles().size();
  for (int i = 0; i < 3; ++i) {
    CHECK(status_of(runtime, Call(590)) == ATTNJIT_COMPILER_ERROR);
    CHECK(attnjit_last_error() == cause);
  }
  CHECK(tools.compiles().size() == compiles);
  CHECK(hip.launches == 0);

  // Kernels that come by another way serve at once.
  tools.clear("crash");
  prewarm(590);
  CHECK(status_of(runtime, Call(590)) == ATTNJIT_OK);
}

TEST_CASE_METHOD(Host, "code that the driver will not load is the compiler's error, once") {
  const CapturedErrors errors;
  prewarm();
  const Runtime runtime = create(GENERATE(ATTNJIT_ON_MISS_BACKGROUND, ATTNJIT_ON_MISS_NEVER));
  hip.reject_loads = 1000;
  CHECK(status_of(runtime, Call(590)) == ATTNJIT_COMPILER_ERROR);
  CHECK_THAT(attnjit_last_error(), ContainsSubstring("rejected the code"));
  const size_t compiles = tools.compiles().size();
  CHECK(status_of(runtime, Call(590)) == ATTNJIT_COMPILER_ERROR);
  CHECK(tools.compiles().size() == compiles);
  CHECK(hip.launches == 0);
}

TEST_CASE_METHOD(Host, "a call whose last kernel cannot be had launches none of the others") {
  jit::Jit jit(jit::Options::from_environment());
  for (const templates::Variant& variant : variants("gfx942", 0)) {
    if (variant.role() != "forward") jit.get(runtime::request_for(variant));
  }
  tools.set("crash");
  CHECK(status_of(create(), Call(590)) == ATTNJIT_COMPILER_ERROR);
  CHECK(hip.loads > 0);
  CHECK(hip.launches == 0);
}

TEST_CASE("our kernels for a late minor version need no NVRTC that knows it, and a user's do") {
  for (const auto& [device, first] : {std::pair("sm_103", "sm_100"), {"sm_121", "sm_120"}}) {
    const jit::Request own = runtime::request_for(Host::variants(device, 0)[0]);
    CHECK(own.target == device);
    CHECK(own.arch == first);
    CHECK(runtime::for_target({}, device).arch == device);
  }
}

}  // namespace
}  // namespace attnjit
