// The simulator must show the faults that it is there for. These kernels have them on purpose.
#include "simulator/simulator.hpp"

#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <cstring>
#include <numeric>
#include <vector>

#include "simulator/block.hpp"
#include "templates/check/operand.hpp"

namespace attnjit::simulator {
namespace {

using Catch::Matchers::ContainsSubstring;
using templates::Vendor;
using Numbers = std::vector<int>;

constexpr int kThreads = 128;

// Runs one block in which `in[t]` is t, and returns `out`. The body may test `flag`.
Numbers run_kernel(Vendor vendor, const std::string& body, bool flag, uint64_t seed = 0) {
  const std::string source =
      "#define COMPUTE_F16 0\n"
      "struct Args { int flag; int *in, *out; };\n"
      "KERNEL(128, 1) kernel(const Args& args) {\n"
      "  const auto [flag, in, out] = args;\n"
      "  const int t = sim::thread_x();\n" +
      body + "}\n";
  void* const entry = build(vendor, source, "kernel").entry;

  Simulator memory(templates::find_target("gfx942"));
  const harness::Allocation in(memory, kThreads * sizeof(int), 0), out(memory, in.size(), 0);
  struct Args {
    int flag;
    int *in, *out;
  } const args{flag, reinterpret_cast<int*>(in.data()), reinterpret_cast<int*>(out.data())};
  std::iota(args.in, args.in + kThreads, 0);
  run({.threads = kThreads,
       .wave_size = 32,
       .dynamic_shared_bytes = vendor == Vendor::kNvidia ? 512U : 0U,
       .max_shared_bytes = 1024,
       .seed = seed,
       .kernel = [&] { reinterpret_cast<void (*)(const Args&)>(entry)(args); }});
  return {args.out, args.out + kThreads};
}

template <typename Function>
Numbers table(Function function) {
  Numbers values(kThreads);
  for (int t = 0; t < kThreads; ++t) values[t] = function(t);
  return values;
}

TEST_CASE("a missing barrier between a write and a read changes the result") {
  const char* body = R"(
    SHARED_MEMORY(bytes, 512);
    reinterpret_cast<int*>(bytes)[t] = in[t];
    if (flag) __builtin_amdgcn_s_barrier();
    out[t] = reinterpret_cast<int*>(bytes)[127 - t];)";
  const Numbers reversed = table([](int t) { return 127 - t; });
  for (uint64_t seed = 0; seed < 8; ++seed) {
    CHECK(run_kernel(Vendor::kAmd, body, true, seed) == reversed);
    CHECK(run_kernel(Vendor::kAmd, body, false, seed) != reversed);
  }
}

TEST_CASE("a missing barrier before one wave overwrites a buffer shows in some order of waves") {
  const char* body = R"(
    SHARED_MEMORY(bytes, 4);
    if (t == 127) bytes[0] = 1;
    __builtin_amdgcn_s_barrier();
    out[t] = bytes[0];
    __builtin_amdgcn_ballot_w32(true);
    if (flag) __builtin_amdgcn_s_barrier();
    if (t == 127) bytes[0] = 2;)";
  int wrong = 0;
  for (uint64_t seed = 0; seed < 16; ++seed) {
    CHECK(run_kernel(Vendor::kAmd, body, true, seed) == Numbers(kThreads, 1));
    wrong += run_kernel(Vendor::kAmd, body, false, seed) != Numbers(kThreads, 1);
  }
  CHECK(wrong > 0);
  CHECK(wrong < 16);
}

TEST_CASE("an asynchronous copy arrives only when its group is waited for") {
  const char* body = R"(
    SHARED_MEMORY(bytes, 512);
    if (t < 32) copy_async(bytes + t * 16, in + t * 4, t != 1);
    commit_copies();
    commit_copies();
    flag ? wait_for_copies<1>() : wait_for_copies<2>();
    barrier();
    out[t] = reinterpret_cast<int*>(bytes)[t];)";
  CHECK(run_kernel(Vendor::kNvidia, body, true) == table([](int t) { return t / 4 == 1 ? 0 : t; }));
  CHECK(run_kernel(Vendor::kNvidia, body, false) == Numbers(kThreads, -1));
}

TEST_CASE("an asynchronous copy from past the end or into past the end faults") {
  const char* body = R"(
    SHARED_MEMORY(bytes, 512);
    copy_async(bytes + (flag ? 512 : 0), in + (flag ? 0 : 128), true);)";
  CHECK_THROWS_WITH(run_kernel(Vendor::kNvidia, body, true), ContainsSubstring("shared memory"));
  CHECK_THROWS_WITH(run_kernel(Vendor::kNvidia, body, false), ContainsSubstring("out of bounds"));
}

TEST_CASE("a bulk copy arrives only for a thread that waits for its phase") {
  const char* body = R"(
    SHARED_MEMORY(bytes, 512);
    if (t == 0) init_barrier(bytes + 256, 1);
    barrier();
    if (t == 127) copy_bulk(bytes, in, 256, bytes + 256), arrive_expecting(bytes + 256, 256);
    if (flag) wait_for_phase(bytes + 256, 0);
    out[t] = reinterpret_cast<int*>(bytes)[t % 64];
    barrier();
    wait_for_phase(bytes + 256, 0);)";
  CHECK(run_kernel(Vendor::kNvidia, body, true) == table([](int t) { return t % 64; }));
  CHECK(run_kernel(Vendor::kNvidia, body, false) == Numbers(kThreads, -1));
}

TEST_CASE("a phase that cannot end, and a bulk copy that nobody waits for, fault") {
  const char* body = R"(
    SHARED_MEMORY(bytes, 512);
    if (t == 0) init_barrier(bytes + 256, 1);
    barrier();
    if (t == 0) copy_bulk(bytes, in, 16, bytes + 256), arrive_expecting(bytes + 256, 32);
    if (flag) wait_for_phase(bytes + 256, 0);)";
  CHECK_THROWS_WITH(run_kernel(Vendor::kNvidia, body, true), ContainsSubstring("never ends"));
  CHECK_THROWS_WITH(run_kernel(Vendor::kNvidia, body, false), ContainsSubstring("under way"));
}

TEST_CASE("lanes that part ways at a barrier, or disagree on a uniform value, fault") {
  const char* body = R"(
    if (flag) out[t] = __builtin_amdgcn_readfirstlane(t);
    if (t % 2 == 0) __builtin_amdgcn_s_barrier();
    __builtin_amdgcn_ballot_w32(true);)";
  CHECK_THROWS_WITH(run_kernel(Vendor::kAmd, body, true), ContainsSubstring("uniform"));
  CHECK_THROWS_WITH(run_kernel(Vendor::kAmd, body, false), ContainsSubstring("diverged"));
}

TEST_CASE("shared memory past the target's limit, and a grid past the hardware's, are refused") {
  CHECK_THROWS_WITH(run_kernel(Vendor::kAmd, "SHARED_MEMORY(bytes, 1025);", false),
                    ContainsSubstring("limit of 1024"));
  CHECK_THROWS_WITH(run({.grid = {1, 65536, 1}, .threads = 64, .wave_size = 64}),
                    ContainsSubstring("invalid"));
}

TEST_CASE("lanes exchange values within their own wave") {
  const char* body = R"(
    out[t] = flag ? __builtin_amdgcn_ds_bpermute((t + 1) * 4, in[t])
                  : __builtin_amdgcn_permlanex16(0, in[t], 0x76543210, 0xfedcba98, false, false);)";
  CHECK(run_kernel(Vendor::kAmd, body, true) ==
        table([](int t) { return t / 32 * 32 + (t + 1) % 32; }));
  CHECK(run_kernel(Vendor::kAmd, body, false) == table([](int t) { return t ^ 16; }));
}

}  // namespace
}  // namespace attnjit::simulator
