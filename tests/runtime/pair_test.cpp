// The pair layers through the C API.

#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <cstring>
#include <sstream>

#include "pair_call.hpp"
#include "templates/ops/attention/attention.hpp"
#include "templates/ops/transition/transition.hpp"
#include "templates/ops/triangle_attention/triangle_attention.hpp"
#include "templates/ops/trimul/trimul.hpp"

namespace attnjit {
namespace {

using Catch::Matchers::ContainsSubstring;
using namespace mocks;

constexpr DLDataType kHalf = {kDLFloat, 16, 1}, kSingle = {kDLFloat, 32, 1};

size_t parameter_bytes(const std::string& kernel) {
  const auto has = [&](const char* part) { return kernel.find(part) != kernel.npos; };
  if (kernel == "attnjit_pack" || has("_forward")) return sizeof(templates::attention::Args);
  if (has("_measure") || has("_pack")) return sizeof(kernels::pair::weights::Args);
  return has("_trimul")       ? sizeof(kernels::trimul::Args)
         : has("_transition") ? sizeof(kernels::transition::Args)
                              : sizeof(kernels::triangle_attention::Args);
}

// A call's kernels, and the words of their parameters that lie among the call's addresses.
struct Launched {
  std::string kernels;
  std::vector<uintptr_t> addresses;
};

Launched launch_layer(Runtime& runtime, PairCall& call, DriverState& driver) {
  static Launched launched;
  static uintptr_t base;
  launched = {};
  base = call.base;
  driver.observe = [](const Launch* launch) {
    launched.kernels += std::string(launch->kernel) + " ";
    std::vector<uintptr_t> words(parameter_bytes(launch->kernel) / sizeof(uintptr_t));
    std::memcpy(words.data(), launch->parameter, words.size() * sizeof(uintptr_t));
    for (const uintptr_t word : words) {
      if (word >> 40 == base >> 40) launched.addresses.push_back(word);
    }
  };
  if (call.run(runtime) != ATTNJIT_OK) FAIL(attnjit_last_error());
  return launched;
}

void check_refused(Runtime& runtime, PairCall call, attnjit_status status, const char* cause) {
  INFO(call.operation);
  CHECK(call.run(runtime) == status);
  CHECK_THAT(attnjit_last_error(), ContainsSubstring(cause));
}

void prewarm_line(const std::string& line, const char* target = "gfx942") {
  jit::Jit jit(jit::Options::from_environment());
  for (const auto& variant :
       variants_for(templates::find_target(target), templates::parse_signature(line))) {
    jit.get(runtime::resolve(jit, variant).request);
  }
}

TEST_CASE_METHOD(Host, "a pair layer names the width that it does not have") {
  Runtime runtime = create();
  const auto refused = [&](const char* layer, int channels, int hidden, const char* cause) {
    check_refused(runtime, PairCall(layer, 20, channels, hidden), ATTNJIT_UNSUPPORTED, cause);
  };
  for (const char* layer : kPairLayers)
    refused(layer, 80, 128, "channels is 80, but must be a multiple of 32 up to 512");
  refused("trimul", 128, 48, "hidden width is 48");
  refused("transition", 128, 100, "hidden width is 100, but must be a multiple of 32");
  refused("transition", 128, 2112, "up to 2048");
  refused("triangle_attention", 128, 80, "heads x head dim is 80");

  PairCall heads("triangle_attention", 20, 128, 64);
  heads.tensors["bias_weight"].shape[0] = 16;
  check_refused(runtime, heads, ATTNJIT_UNSUPPORTED, "head dim is 4");
  heads.tensors["bias_weight"].shape[0] = 3;
  check_refused(runtime, heads, ATTNJIT_INVALID_ARGUMENT, "heads*head_dim, a multiple of 3");
  CHECK(hip.launches == 0);
}

TEST_CASE_METHOD(Host, "a bad call of a pair layer gets its cause, before any launch") {
  Runtime runtime = create();
  for (const std::string layer : kPairLayers) {
    REQUIRE(PairCall(layer, 20).run(runtime) == ATTNJIT_OK);  // none may pass for this one
    hip.launches = 0;
    const auto refused = [&](attnjit_status status, const char* cause, void (*spoil)(PairCall&)) {
      PairCall call(layer, 20);
      spoil(call);
      check_refused(runtime, call, status, cause);
    };
    constexpr attnjit_status kBad = ATTNJIT_INVALID_ARGUMENT, kPast = ATTNJIT_UNSUPPORTED;
    refused(kBad, "out is missing", [](PairCall& c) { c.tensors.erase("out"); });
    refused(kBad, "out_weight is missing", [](PairCall& c) { c.tensors.erase("out_weight"); });
    refused(kBad, "norm_bias has the shape [64]", [](PairCall& c) { c.add("norm_bias", {64}); });
    refused(kBad, "mask has the shape [19]", [](PairCall& c) { c.add("mask", {19}); });
    refused(kBad, "out is fp16", [](PairCall& c) { c.tensors["out"].dtype = kHalf; });
    refused(kBad, "eps is -1", [](PairCall& c) { c.scalars = {{"eps", -1}}; });
    refused(kBad, "residual is 2", [](PairCall& c) { c.scalars = {{"residual", 2}}; });
    refused(kBad, "'scale'", [](PairCall& c) { c.scalars = {{"scale", 1}}; });
    refused(kBad, "out overlaps x", [](PairCall& c) { c.tensors["out"].offset = 256; });
    refused(kBad, "out is at the address of x", [](PairCall& c) {
      c.tensors["out"].offset = 0;
      c.tensors["out"].strides = {128, 2560, 1};
    });
    refused(kPast, "multiples of 16 bytes", [](PairCall& c) { c.tensors["x"].offset = 2; });
    if (layer != "transition") {
      refused(kBad, "[... tokens tokens channels]",
              [](PairCall& c) { c.tensors["x"].shape[0] = 21; });
    }
    CHECK(hip.launches == 0);
  }
}

TEST_CASE_METHOD(Host, "a pair layer works in place, without its optional tensors, and on none") {
  Runtime runtime = create();
  for (const char* layer : kPairLayers) {
    INFO(layer);
    PairCall call(layer, 20), empty(layer, 20);
    call.tensors["out"].offset = call.tensors["x"].offset;
    for (const char* name :
         {"mask", "norm_weight", "norm_bias", "out_norm_weight", "out_norm_bias"})
      call.tensors.erase(name);
    for (int round = 0; round < 2; ++round) CHECK(call.run(runtime) == ATTNJIT_OK);
    for (const char* name : {"x", "out"}) empty.add(name, {0, 20, 20, 128});
    CHECK(launch_layer(runtime, empty, hip).kernels.empty());
  }
}

TEST_CASE_METHOD(Host, "a pair layer at new addresses launches what it would have alone") {
  for (const DLDevice device : {kMi300, kH100}) {
    DriverState& driver = device.device_type == kDLROCM ? hip : cuda;
    for (const char* layer : kPairLayers) {
      for (const int tokens : {40, 2000}) {  // the second works in parts
        INFO(layer << " " << tokens);
        Runtime warm = create(ATTNJIT_ON_MISS_BLOCK), fresh = create(ATTNJIT_ON_MISS_BLOCK);
        PairCall call(layer, tokens);
        call.device = device;
        launch_layer(warm, call, driver);
        call.base *= 2;
        uintptr_t shift = 0;
        for (auto& [name, tensor] : call.tensors) tensor.offset += shift += 4096;
        const Launched expected = launch_layer(fresh, call, driver);
        CHECK(expected.addresses.size() > call.tensors.size());
        CHECK(launch_layer(warm, call, driver).addresses == expected.addresses);
      }
    }
  }
}

TEST_CASE_METHOD(Host, "trimul leaves its product to a host that asks for the factors") {
  Runtime runtime = create();
  PairCall whole("trimul", 70), before = whole, after = whole;
  before.tensors.erase("out");
  before.add("factors", {2, 64, 1, 70, 128}).dtype = kHalf;
  before.scalars = {{"first_channel", 64}};
  after.add("product", {128, 1, 70, 128}).dtype = kHalf;
  const auto factors = ContainsSubstring("_factors"), product = ContainsSubstring("_product"),
             update = ContainsSubstring("_update");
  CHECK_THAT(launch_layer(runtime, whole, hip).kernels, factors && product && update);
  CHECK_THAT(launch_layer(runtime, before, hip).kernels, factors && !product && !update);
  CHECK_THAT(launch_layer(runtime, after, hip).kernels, !factors && !product && update);

  before.scalars = {{"first_channel", 96}};
  check_refused(runtime, before, ATTNJIT_INVALID_ARGUMENT, "64 channels from number 96");
  after.tensors["product"].shape[3] = 70;
  check_refused(runtime, after, ATTNJIT_INVALID_ARGUMENT, "must have [128, 1, 70, 128]");
}

TEST_CASE_METHOD(Host, "a large pair layer's workspace is within three 16-bit copies of x") {
  Runtime runtime = create();
  for (const char* layer : kPairLayers) {
    for (const int64_t tokens : {1200, 5000}) {
      size_t bytes = 0;
      REQUIRE(attnjit_call_workspace_size(runtime.get(), PairCall(layer, tokens).get(), &bytes) ==
              ATTNJIT_OK);
      CHECK(bytes <= static_cast<size_t>(tokens * tokens * 128 * 2 * 3));
    }
  }
}

TEST_CASE_METHOD(Host, "under never, a pair layer's generic kernels serve every length") {
  Runtime runtime = create(ATTNJIT_ON_MISS_NEVER);
  for (const std::string layer : kPairLayers) {
    const bool attends = layer == "triangle_attention";
    hip.launches = 0;
    check_refused(runtime, PairCall(layer, 76), ATTNJIT_NOT_CACHED, "attnjit prewarm");
    CHECK(hip.launches == 0);
    prewarm_line(fmt::format("operation={} channels=128 {}", layer,
                             attends ? "heads=4 head_dim=32" : "hidden=128"));
    for (const int tokens : {1, 76, 590, 3000})
      CHECK(PairCall(layer, tokens).run(runtime) == ATTNJIT_OK);
    CHECK((runtime.counters().generic_launches != 0) == attends);
  }
  CHECK(runtime.counters().compiles == 0);
}

TEST_CASE_METHOD(Host, "of the pair layers, only attention's core is compiled for a new length") {
  Runtime runtime = create(ATTNJIT_ON_MISS_BLOCK);
  for (const char* layer : kPairLayers) REQUIRE(PairCall(layer, 76).run(runtime) == ATTNJIT_OK);
  const uint64_t before = runtime.counters().compiles;
  for (const char* layer : kPairLayers) REQUIRE(PairCall(layer, 590).run(runtime) == ATTNJIT_OK);
  CHECK(runtime.counters().compiles == before + 1);
}

TEST_CASE_METHOD(Host, "background serves triangle attention while its exact core compiles") {
  prewarm_line("operation=triangle_attention channels=128 heads=4 head_dim=32");
  tools.set("hold");
  Runtime runtime = create();
  PairCall call("triangle_attention", 590);
  CHECK_THAT(launch_layer(runtime, call, hip).kernels, ContainsSubstring("_generic"));
  tools.clear("hold");
  CHECK(eventually([&] {
    return launch_layer(runtime, call, hip).kernels.find("_q590_k590") != std::string::npos;
  }));
  CHECK(runtime.counters().compiles == 1);
}

TEST_CASE_METHOD(Host, "a record of pair layers makes a bundle that serves another GPU") {
  const auto run_job = [](Runtime runtime, DLDevice device) {
    for (const char* layer : kPairLayers) {
      PairCall call(layer, 590, 64);
      call.device = device;
      call.tensors["x"].dtype = call.tensors["out"].dtype = kSingle;
      call.precision = ATTNJIT_PRECISION_TF32;
      for (int round = 0; round < 2; ++round) CHECK(call.run(runtime) == ATTNJIT_OK);
    }
    return runtime.counters();
  };
  {
    const ScopedVariable record("ATTNJIT_RECORD", home.path() / "record.txt");
    run_job(create(), kMi300);
  }
  std::istringstream lines(read_file(home.path() / "record.txt"));
  int calls = 0;
  for (std::string line; std::getline(lines, line);) {
    if (line.starts_with('#')) continue;
    ++calls;
    prewarm_line(line, "gfx1100");
  }
  CHECK(calls == 3);
  const ScopedVariable bundles("ATTNJIT_BUNDLES", export_bundle());
  tools.remove_compilers();
  const Counters counters = run_job(create(ATTNJIT_ON_MISS_NEVER), kRadeon);
  CHECK(counters.generic_launches == 0);
  CHECK(counters.bundle_hits == counters.loaded_modules);
}

}  // namespace
}  // namespace attnjit
