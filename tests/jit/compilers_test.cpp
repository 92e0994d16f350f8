// Real hiprtc and NVRTC, and the protocol that reaches them.

#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <random>

#include "jit/code_object.hpp"
#include "jit/jit.hpp"
#include "jit/linker.hpp"
#include "jit/protocol.hpp"
#include "mocks/installation.hpp"
#include "support/error.hpp"

int check_protocol_message(std::string_view message);

namespace attnjit::jit {
namespace {

using Catch::Matchers::ContainsSubstring;

// 400 bytes of shared memory, and 1024 of private memory that cannot stay in registers.
constexpr const char* kSource = R"(
extern "C" __global__ void probe(float* x, const int* index) {
  __shared__ float shared[100];
  volatile float own[256];
  shared[threadIdx.x] = x[threadIdx.x];
  own[index[0]] = x[1];
  __syncthreads();
  x[0] = shared[index[1]] + own[index[2]];
})";

struct FreshJit {
  ScratchFolder home;
  mocks::ScopedVariable bundles{"ATTNJIT_BUNDLES", std::nullopt};
  Jit jit{Options::from_environment(home.path(), /*strict=*/true)};
};

Request bare(const char* target, const char* source, const char* option = "-O3") {
  return {.target = target,
          .source = source,
          .options = {"--hiprtc-no-builtin-header", "-nogpuinc", "-nogpulib", option}};
}

TEST_CASE("hiprtc and NVRTC give the same bytes in another worker and environment") {
  FreshJit first, second;
  for (const char* target : {"gfx1100", "sm_80"}) {
    const Request request{.target = target, .source = kSource};
    const Code one = first.jit.get(request);
    const mocks::ScopedVariable appended("HIPRTC_COMPILE_OPTIONS_APPEND", "-O0");
    const mocks::ScopedVariable mode("GPU_ENABLE_WGP_MODE", "0");
    const Code two = second.jit.get(request);
    CHECK(two.origin == Origin::kCompiled);
    CHECK((one.bytes() == two.bytes()));
  }
}

// The kernel's name tells whether the two halves were compiled apart.
Request two_halves(int constant, std::string_view extra = "") {
  const std::string source = fmt::format(R"(#define FIRST_HALF
__attribute__((device)) int constant();
__attribute__((device)) int twice() {{ return 2 * constant(); }}{}
__attribute__((device)) int twice();
__attribute__((device)) int constant() {{ return {}; }}
{}
extern "C" __attribute__((global)) void
#ifdef FIRST_HALF
together
#else
apart
#endif
(int* out) {{ *out = twice(); }}
)",
                                         kLinkMarker, constant, extra);
  return {.target = "gfx942",
          .source = source,
          .options = {"-O2", "--hiprtc-no-builtin-header", "-nogpuinc", "-nogpulib"}};
}

TEST_CASE("a source with the marker is linked from bitcode, with its constants folded") {
  FreshJit fresh;
  const Code code = fresh.jit.get(two_halves(0x1234));
  CHECK(read_kernels(code.bytes()).at(0).name == "apart");
  CHECK(disassemble(code.bytes()).find("0x2468") != std::string::npos);
}

TEST_CASE("linked code does not depend on what its worker compiled before") {
  FreshJit used, unused;
  used.jit.get(two_halves(1));
  CHECK((used.jit.get(two_halves(2)).bytes() == unused.jit.get(two_halves(2)).bytes()));
}

TEST_CASE("halves that do not compile alone are compiled together") {
  FreshJit fresh;
  const Code code = fresh.jit.get(two_halves(3, "#ifndef FIRST_HALF\n#error\n#endif"));
  CHECK(read_kernels(code.bytes()).at(0).name == "together");
}

TEST_CASE_METHOD(FreshJit, "a code object tells its kernel's resources and instructions") {
  for (const std::string target : {"gfx942", "sm_80"}) {
    const Code code = jit.get({.target = target, .source = kSource});
    const std::vector<KernelInfo> kernels = read_kernels(code.bytes());
    REQUIRE(kernels.size() == 1);
    CHECK(kernels[0].name == "probe");
    CHECK(kernels[0].lds_bytes == 400);
    CHECK((kernels[0].scratch_bytes >= 1024 && kernels[0].scratch_bytes < 1100));
    CHECK((kernels[0].vgprs >= 3 && kernels[0].vgprs <= 32));
    CHECK((kernels[0].code_bytes > 64 && kernels[0].code_bytes < code.bytes().size()));
    if (target == "gfx942") {
      CHECK(kernels[0].vgpr_spills == 0U);
      CHECK_THAT(disassemble(code.bytes()), ContainsSubstring("probe:") &&
                                                ContainsSubstring("s_barrier") &&
                                                !ContainsSubstring("<unknown>"));
    } else if (find_nvdisasm()) {
      CHECK_THAT(disassemble(code.bytes()), ContainsSubstring("BAR.SYNC"));
    }
    for (size_t size = 0; size < code.bytes().size() / 2; size += 97) {
      CHECK_THROWS_AS(read_kernels(code.bytes().substr(0, size)), Error);
    }
  }
}

TEST_CASE_METHOD(FreshJit, "spills are counted") {
  const Code code = jit.get(bare("gfx1100", R"(
    extern "C" __attribute__((global, amdgpu_num_vgpr(16))) void crowded(volatile float* x) {
      x += __builtin_amdgcn_workitem_id_x();
      float live[64];
      _Pragma("unroll") for (int i = 0; i < 64; ++i) live[i] = x[i];
      _Pragma("unroll") for (int i = 0; i < 64; ++i) x[i] = live[63 - i];
    })"));
  CHECK(read_kernels(code.bytes()).at(0).vgpr_spills >= 32U);
}

TEST_CASE_METHOD(FreshJit,
                 "what kills hiprtc is an error with the cause, and the next compile works") {
  const char* empty = "__attribute__((global)) void nothing() {}";
  CHECK_THROWS_WITH(jit.get(bare("gfx9999", empty)), ContainsSubstring("does not know the target"));
  CHECK_THROWS_WITH(jit.get({.target = "sm_1", .source = kSource}),
                    ContainsSubstring("gpu-architecture"));
  Request bad_flag = bare("gfx942", empty, "-mllvm");
  bad_flag.options.emplace_back("-no-such-flag");
  CHECK_THROWS_WITH(jit.get(bad_flag), ContainsSubstring("-no-such-flag"));
  CHECK_THROWS_WITH(jit.get(bare("gfx942", "#pragma clang __debug crash")),
                    ContainsSubstring("killed by signal"));
  CHECK_THROWS_WITH(jit.get(bare("gfx942", "\nint x = y;")),
                    ContainsSubstring("\nkernel.hip:2:9: error: use of undeclared identifier 'y'"));
  CHECK(jit.get(bare("gfx942", empty)).origin == Origin::kCompiled);
}

TEST_CASE("the protocol keeps what it is given, and refuses or keeps mutated messages") {
  const Request sent{"gfx942", "gfx942", "source", {{"a.h", "text"}, {"b.h", ""}}, {"-O3", ""}};
  const Request received = decode_order(encode_compile_order(sent)).value_or(Request{});
  CHECK(content_digest(received) == content_digest(sent));
  CHECK(encode_reply({"", "ab", "c"}) ==
        std::string("AJW1\17\0\0\0\0\0\0\0\2\0\0\0ab\1\0\0\0c", 23));

  const std::string seeds[] = {encode_compile_order(sent), encode_version_order(),
                               encode_reply({"error", "code", "log"})};
  std::mt19937 random(7);
  int accepted = 0;
  constexpr int kTrials = 6000;
  for (int trial = 0; trial < kTrials; ++trial) {
    std::string message = seeds[trial % 3];
    message[random() % message.size()] ^= static_cast<char>(1 << random() % 8);
    if (random() % 4 == 0) message.resize(random() % (message.size() + 8));
    accepted += check_protocol_message(message);
  }
  CHECK((accepted > kTrials / 20 && accepted < kTrials / 2));
}

}  // namespace
}  // namespace attnjit::jit
