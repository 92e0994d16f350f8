// What the C API says of its operations, and calls that follow from that.

#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include "pair_call.hpp"

namespace attnjit::schemas {
namespace {

using Catch::Matchers::ContainsSubstring;
using namespace mocks;

std::string names_launched;
std::string kernels_of(Runtime& runtime, PairCall& call, DriverState& driver) {
  names_launched.clear();
  driver.observe = [](const Launch* launch) {
    names_launched += std::string(launch->kernel) + " ";
  };
  if (call.run(runtime) != ATTNJIT_OK) FAIL(attnjit_last_error());
  return names_launched;
}

TEST_CASE("every operation that is listed has a schema, and no other") {
  size_t count = 0;
  const char* json = nullptr;
  for (; attnjit_operation_name(count) != nullptr; ++count) {
    REQUIRE(attnjit_schema(attnjit_operation_name(count), &json) == ATTNJIT_OK);
    CHECK_THAT(json,
               ContainsSubstring(fmt::format(R"({{"name":"{}")", attnjit_operation_name(count))));
  }
  CHECK(count == templates::all_operations().size());
  CHECK(attnjit_schema("trimull", &json) == ATTNJIT_INVALID_ARGUMENT);
  CHECK(attnjit_schema(nullptr, &json) == ATTNJIT_INVALID_ARGUMENT);
  CHECK(attnjit_schema("trimul", nullptr) == ATTNJIT_INVALID_ARGUMENT);
}

TEST_CASE_METHOD(Host, "supports gives the answer that a run would, with no data and no compile") {
  for (const char* layer : kPairLayers) {
    PairCall call(layer, 20), wide(layer, 20, 544);
    call.tensors.erase("out");
    CHECK(attnjit_supports(call.get(), nullptr) == ATTNJIT_OK);
    CHECK(attnjit_supports(wide.get(), nullptr) == ATTNJIT_UNSUPPORTED);
    CHECK_THAT(attnjit_last_error(),
               ContainsSubstring("channels is 544, but must be a multiple of 32 up to 512"));
    call.device = {kDLCPU, 0};
    CHECK(attnjit_supports(call.get(), nullptr) == ATTNJIT_UNSUPPORTED);
    CHECK(attnjit_supports(call.get(), "sm_90") == ATTNJIT_OK);
    CHECK(attnjit_supports(call.get(), "sm_nine") != ATTNJIT_OK);
  }
  attnjit_scalar sizes[] = {{"channels", 128}, {"heads", 4}, {"head_dim", 32}};
  CHECK(attnjit_supports_sizes("triangle_attention", sizes, 3) == ATTNJIT_OK);
  CHECK(attnjit_supports_sizes("trimul", sizes, 3) == ATTNJIT_INVALID_ARGUMENT);
  sizes[2].value = 20;
  CHECK(attnjit_supports_sizes("triangle_attention", sizes, 3) == ATTNJIT_UNSUPPORTED);
  CHECK_THAT(attnjit_last_error(), ContainsSubstring("heads x head dim is 80"));
  CHECK(tools.compiles().empty());
}

TEST_CASE_METHOD(Host,
                 "a call with packed weights packs nothing, and refuses those of another size") {
  Runtime runtime = create();
  for (const std::string layer : kPairLayers) {
    PairCall packing(layer, 20), call(layer, 20);
    packing.operation = "pack_" + layer;
    const auto is_weight = [](const auto& entry) {
      return entry.first.find('_') != std::string::npos;
    };
    std::erase_if(packing.tensors, std::not_fn(is_weight));
    attnjit_shape shape{};
    CHECK(attnjit_output_shape(packing.get(), nullptr, "out", &shape) == ATTNJIT_INVALID_ARGUMENT);
    REQUIRE(attnjit_output_shape(packing.get(), nullptr, "packed_weights", &shape) == ATTNJIT_OK);
    for (PairCall* each : {&packing, &call})
      each->add("packed_weights", {shape.extents, shape.extents + shape.rank}).dtype = shape.dtype;
    CHECK(kernels_of(runtime, packing, hip) ==
          fmt::format("attnjit_{0}_measure attnjit_{0}_pack ", layer));

    CHECK(call.run(runtime) == ATTNJIT_INVALID_ARGUMENT);
    CHECK_THAT(attnjit_last_error(), ContainsSubstring("packed_weights takes the place of"));
    std::erase_if(call.tensors,
                  [&](const auto& t) { return is_weight(t) && t.first != "packed_weights"; });
    CHECK_THAT(kernels_of(runtime, call, hip), !ContainsSubstring("_measure"));
    for (const char* name : {"x", "out"}) call.tensors[name].shape.back() = 256;
    CHECK(call.run(runtime) == ATTNJIT_INVALID_ARGUMENT);
    CHECK_THAT(attnjit_last_error(), ContainsSubstring("packed_weights has the shape"));
  }
}

TEST_CASE_METHOD(Host, "a call in parts leaves its products to the host, within its workspace") {
  Runtime runtime = create();
  attnjit_product products[2];
  size_t count = 0, bytes = 0;
  CHECK(attnjit_call_products(PairCall("transition", 70).get(), nullptr, 0, &count) == ATTNJIT_OK);
  CHECK(count == 0);

  PairCall call("trimul", 2000);  // half of its channels at a time
  call.part = 1;
  REQUIRE(attnjit_call_products(call.get(), products, 2, &count) == ATTNJIT_OK);
  REQUIRE(attnjit_call_workspace_size(runtime.get(), call.get(), &bytes) == ATTNJIT_OK);
  REQUIRE(count == 2);
  const attnjit_product& p = products[1];
  CHECK(std::tuple(p.matrices, p.m, p.n, p.k) == std::tuple(64, 2000, 2048, 2048));
  const auto size_of = [&](int64_t lines) { return static_cast<size_t>(64 * lines * 2048 * 2); };
  CHECK((p.a + size_of(2000) <= p.b && p.b + size_of(2048) <= products[0].c));
  CHECK((p.c == products[0].c + size_of(2000) && p.c + size_of(2000) <= bytes));

  const auto factors = ContainsSubstring("_factors"), update = ContainsSubstring("_update"),
             pack = ContainsSubstring("_pack"), product = ContainsSubstring("_product");
  CHECK_THAT(kernels_of(runtime, call, hip), factors && !update);
  call.part = 2;
  CHECK_THAT(kernels_of(runtime, call, hip), factors && !update && !pack && !product);
  call.part = 3;
  CHECK_THAT(kernels_of(runtime, call, hip), !factors && update && !pack && !product);
  call.part = 4;
  CHECK(call.run(runtime) == ATTNJIT_INVALID_ARGUMENT);
  call.part = 1;
  call.workspace_offset += 16;
  CHECK(call.run(runtime) == ATTNJIT_INVALID_ARGUMENT);
  CHECK_THAT(attnjit_last_error(), ContainsSubstring("aligned to 128"));
}

}  // namespace
}  // namespace attnjit::schemas
