// What a call checks, and what it launches.

#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <functional>

#include "host.hpp"
#include "runtime/api/recent_calls.hpp"
#include "templates/ops/attention/attention.hpp"
#include "templates/stack.hpp"

// The library has its own operator new, so allocations are counted underneath it.
#if !defined(__SANITIZE_THREAD__) && !defined(__SANITIZE_ADDRESS__)
#define COUNTS_ALLOCATIONS
namespace {
thread_local long allocations = 0;
}
extern "C" void* __libc_malloc(size_t);  // NOLINT(bugprone-reserved-identifier)
extern "C" ATTNJIT_API void* malloc(size_t bytes) noexcept {
  ++allocations;
  return __libc_malloc(bytes);
}
#endif

namespace attnjit {
namespace {

using Catch::Matchers::ContainsSubstring;
using namespace mocks;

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

TEST_CASE_METHOD(Host, "every kernel on Hopper is launched to start early") {
  Runtime runtime = create(ATTNJIT_ON_MISS_BLOCK);
  run(runtime, Call(64, kH100));
  CHECK(cuda.launches > 0);
  CHECK(cuda.early_starts == cuda.launches);
}

// A call with every tensor that its pass can have, each at an address of its own.
struct FullCall : Attention {
  FullCall(DLDevice device, bool backward, uintptr_t base) {
    size_t count = 0;
    const auto add = [&](int64_t* extents, DLDataType dtype = {kDLBfloat, 16, 1}) {
      tensors[count] = {reinterpret_cast<void*>(base + (count << 24)), device, 4, dtype, extents};
      return &tensors[count++];
    };
    for (const DLTensor** field : {&q, &k, &v, &gate, &out}) *field = add(shape);
    bias = add(bias_shape);
    mask = add(mask_shape);
    stats = add(stats_shape, {kDLFloat, 32, 1});
    if (!backward) return;
    for (const DLTensor** field : {&grad_out, &grad_q, &grad_k, &grad_v, &grad_gate}) {
      *field = add(shape);
    }
    grad_bias = add(bias_shape);
  }
  FullCall(const FullCall&) = delete;

  int64_t shape[4] = {20, 4, 40, 32}, stats_shape[4] = {20, 4, 40, 2};
  int64_t bias_shape[4] = {1, 4, 40, 40}, mask_shape[4] = {20, 1, 1, 40};
  int64_t other_strides[4] = {5120, 32, 128, 1};
  DLTensor tensors[14];
};

// The bytes of the parameters of a call's kernels.
std::string seen;
std::string parameters_of(Runtime& runtime, const FullCall& call, uintptr_t workspace,
                          DriverState& driver) {
  seen.clear();
  driver.observe = [](const Launch* launch) {
    seen.append(static_cast<const char*>(launch->parameter), sizeof(templates::attention::Args));
  };
  runtime.run(call, reinterpret_cast<void*>(workspace), SIZE_MAX, nullptr);
  return seen;
}

TEST_CASE_METHOD(Host, "a call after a similar one launches what it would have launched alone") {
  const std::pair<const char*, std::function<void(FullCall&, uintptr_t&)>> changes[] = {
      {"only the addresses", [](FullCall&, uintptr_t&) {}},
      {"the workspace's alignment", [](FullCall&, uintptr_t& workspace) { workspace += 16; }},
      {"an offset", [](FullCall& c, uintptr_t&) { c.tensors[1].byte_offset = 64; }},
      {"an alignment", [](FullCall& c, uintptr_t&) { c.tensors[1].byte_offset = 2; }},
      {"strides", [](FullCall& c, uintptr_t&) { c.tensors[2].strides = c.other_strides; }},
      {"a shape", [](FullCall& c, uintptr_t&) { c.mask_shape[0] = 1; }},
      {"a dtype", [](FullCall& c, uintptr_t&) { c.tensors[6].dtype = {kDLFloat, 16, 1}; }},
      {"a tensor", [](FullCall& c, uintptr_t&) { c.mask = nullptr; }},
      {"the scale", [](FullCall& c, uintptr_t&) { c.scale = 0.5; }},
  };
  Runtime warm = create(ATTNJIT_ON_MISS_BLOCK);
  for (const DLDevice device : {kMi300, kH100}) {
    DriverState& driver = device.device_type == kDLROCM ? hip : cuda;
    for (const bool backward : {false, true}) {
      for (const auto& [what, change] : changes) {
        INFO(what << (backward ? ", backward" : ""));
        const std::string earlier =
            parameters_of(warm, FullCall(device, backward, 1UL << 32), 1UL << 40, driver);
        FullCall call(device, backward, 1UL << 33);
        uintptr_t workspace = 1UL << 39;
        change(call, workspace);
        const std::string later = parameters_of(warm, call, workspace, driver);
        Runtime fresh = create(ATTNJIT_ON_MISS_BLOCK);
        CHECK((later != earlier));
        CHECK((later == parameters_of(fresh, call, workspace, driver)));
      }
    }
  }
}

TEST_CASE_METHOD(Host, "a call in place is refused, whether its layout is new or recent") {
  Runtime runtime = create(ATTNJIT_ON_MISS_BLOCK);
  const auto refused = [&](bool backward, int output, int other, const char* cause) {
    FullCall in_place(kMi300, backward, 1UL << 32);
    in_place.tensors[output].data = in_place.tensors[other].data;
    for (int round = 0; round < 2; ++round) {
      hip.launches = 0;
      CHECK_THROWS_WITH(runtime.run(in_place, Call::kWorkspace, SIZE_MAX, nullptr),
                        ContainsSubstring(cause));
      CHECK(hip.launches == 0);
      runtime.run(FullCall(kMi300, backward, 1UL << 32), Call::kWorkspace, SIZE_MAX, nullptr);
    }
  };
  refused(false, 4, 0, "out is at the address of q");
  refused(true, 11, 10, "grad_k is at the address of grad_v");
}

TEST_CASE_METHOD(Host, "a partial overlap is refused, and slices of one tensor are not") {
  Runtime runtime = create(ATTNJIT_ON_MISS_BLOCK);
  constexpr uintptr_t kBase = 1UL << 32, kBytes = 20UL * 4 * 40 * 32 * 2;
  FullCall call(kMi300, false, kBase);
  const auto run_with = [&](uintptr_t out, uintptr_t workspace) {
    call.tensors[4].data = reinterpret_cast<void*>(out);
    runtime.run(call, reinterpret_cast<void*>(workspace), SIZE_MAX, nullptr);
  };
  // The first round meets a new layout, and the second a recent one.
  for (int round = 0; round < 2; ++round) {
    CHECK_THROWS_WITH(run_with(kBase + kBytes - 16, 1UL << 40),
                      ContainsSubstring("out overlaps q"));
    CHECK_THROWS_WITH(run_with(kBase - kBytes + 16, 1UL << 40),
                      ContainsSubstring("out overlaps q"));
    CHECK_THROWS_WITH(run_with(kBase + kBytes, kBase - 128),
                      ContainsSubstring("the workspace overlaps q"));
    CHECK_NOTHROW(run_with(kBase + kBytes, 1UL << 40));
    CHECK_NOTHROW(run_with(kBase - kBytes, 1UL << 40));
  }

  int64_t half_of_a_line[4] = {10240, 32, 256, 1}, folded[4] = {5120, 16, 128, 1};
  call.tensors[0].strides = call.tensors[4].strides = half_of_a_line;
  CHECK_NOTHROW(run_with(kBase + 256, 1UL << 40));
  CHECK_THROWS_WITH(run_with(kBase + 240, 1UL << 40), ContainsSubstring("out overlaps q"));
  CHECK_THROWS_WITH(run_with(kBase + 272, 1UL << 40), ContainsSubstring("out overlaps q"));
  call.tensors[4].strides = folded;
  CHECK_THROWS_WITH(run_with(1UL << 39, 1UL << 40), ContainsSubstring("overlaps itself"));
}

TEST_CASE_METHOD(Host, "the general call launches what attnjit_run does, and names a wrong word") {
  Runtime runtime = create(ATTNJIT_ON_MISS_BLOCK);
  FullCall call(kMi300, false, 1UL << 32);
  call.scale = 0.5;
  attnjit_tensor tensors[] = {{"out", call.out},   {"stats", call.stats}, {"q", call.q},
                              {"k", call.k},       {"v", call.v},         {"mask", call.mask},
                              {"bias", call.bias}, {"gate", call.gate},   {"lse", nullptr}};
  const attnjit_scalar scale{"scale", 0.5};
  attnjit_call general{sizeof general, "attention", tensors, std::size(tensors), &scale, 1};
  const auto run_general = [&] {
    seen.clear();
    return attnjit_call_run(runtime.get(), &general, Call::kWorkspace, SIZE_MAX, nullptr);
  };
  const std::string expected = parameters_of(runtime, call, 1UL << 45, hip);
  CHECK(run_general() == ATTNJIT_OK);
  CHECK((seen == expected));
  size_t bytes = 0;
  CHECK(attnjit_call_workspace_size(runtime.get(), &general, &bytes) == ATTNJIT_OK);
  CHECK(bytes == runtime.workspace_size(call));

  for (const auto& [name, cause] :
       {std::pair{"lsE", "no tensor named 'lsE'"}, {"q", "q is given twice"}, {nullptr, "null"}}) {
    tensors[8].name = name;
    CHECK(run_general() == ATTNJIT_INVALID_ARGUMENT);
    CHECK_THAT(attnjit_last_error(), ContainsSubstring(cause));
  }
  general.operation = "atention";
  CHECK(attnjit_call_prepare(runtime.get(), &general) == ATTNJIT_INVALID_ARGUMENT);
  CHECK_THAT(attnjit_last_error(), ContainsSubstring("unknown operation 'atention'"));
}

TEST_CASE_METHOD(Host, "the workspace's size does not depend on alignment") {
  Runtime runtime = create();
  Call call(64, kH100);
  const size_t aligned = runtime.workspace_size(call);
  call.tensors[0].byte_offset = 2;
  CHECK(runtime.workspace_size(call) == aligned);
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

TEST_CASE_METHOD(Host, "warm calls of long plans allocate nothing, also on generic kernels") {
  const templates::Target& target = templates::find_target("gfx942");
  std::vector<std::vector<std::vector<int64_t>>> stacks;
  for (int layers = 1; layers <= 40; ++layers)
    stacks.push_back(templates::stack::shapes(target, 24, layers));
  runtime::Settings settings = runtime::Settings::from_environment();
  settings.max_exact_modules = 0;
  settings.tunes = false;  // test_tuning.py counts them once tuning has ended
  runtime::Dispatcher dispatcher(settings);
  const auto recent = std::make_unique<runtime::RecentCalls>();
  const auto run_all = [&](uintptr_t base) {
    for (auto& shapes : stacks) {
      DLTensor tensors[4];
      runtime::GivenCall call{&templates::stack::kOperation};
      for (size_t i = 0; i < 4; ++i) {
        tensors[i] = {reinterpret_cast<void*>(base + (i << 30)),
                      kMi300,
                      static_cast<int>(shapes[i].size()),
                      {kDLFloat, 32, 1},
                      shapes[i].data()};
        call.tensors[i] = &tensors[i];
      }
      recent->run(dispatcher, call, Call::kWorkspace, SIZE_MAX, nullptr);
    }
  };
  run_all(1UL << 40);
  const long warm = allocations;
  run_all(1UL << 41);
  const long after = allocations;
  CHECK(after == warm);
  CHECK(hip.launches == 2 * 24 * (40 * 41 / 2 + 40 * 2));
  CHECK(dispatcher.counters().generic_launches == 80);
}
#endif

TEST_CASE_METHOD(Host, "a bad call gets a status and its cause, before any launch") {
  Runtime runtime = create(ATTNJIT_ON_MISS_BLOCK);
  run(runtime, Call(64));  // a bad call must not pass for this one
  hip.launches = 0;
  const auto refused = [&](attnjit_status status, const char* cause, void (*spoil)(Call&)) {
    Call call(64);
    spoil(call);
    CHECK(attnjit_run(runtime.get(), &call, Call::kWorkspace, SIZE_MAX, nullptr) == status);
    CHECK_THAT(attnjit_last_error(), ContainsSubstring(cause));
  };
  constexpr attnjit_status kInvalid = ATTNJIT_INVALID_ARGUMENT, kUnsupported = ATTNJIT_UNSUPPORTED;
  refused(kInvalid, "sizeof(attnjit_attention)", [](Call& c) { c.struct_size = 0; });
  refused(kInvalid, "struct_size is 12", [](Call& c) { c.struct_size = 12; });
  refused(kInvalid, "struct_size is 20", [](Call& c) { c.struct_size = 20; });
  refused(kInvalid, "struct_size is 60", [](Call& c) { c.struct_size = 60; });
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
  refused(kInvalid, "not aligned", [](Call& c) { c.tensors[0].byte_offset = 1; });
  refused(kUnsupported, "128", [](Call& c) { c.shape[3] = 129; });

  const Call call(64);
  const size_t bytes = runtime.workspace_size(call);
  CHECK_THROWS_WITH(runtime.run(call, Call::kWorkspace, bytes - 1, nullptr),
                    ContainsSubstring("needs " + std::to_string(bytes)));
  CHECK_THROWS_WITH(runtime.run(call, reinterpret_cast<void*>(8), bytes, nullptr),
                    ContainsSubstring("aligned"));
  CHECK(attnjit_run(nullptr, &call, nullptr, 0, nullptr) == kInvalid);
  runtime.run(Call(64, kMi300, 0), nullptr, 0, nullptr);
  CHECK(hip.launches == 0);

  hip.fail_launches = 1;
  CHECK(attnjit_run(runtime.get(), &call, Call::kWorkspace, bytes, nullptr) ==
        ATTNJIT_DEVICE_ERROR);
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
