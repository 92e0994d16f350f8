#include <algorithm>
#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_predicate.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <cmath>
#include <map>
#include <vector>

#include "selftest/catalogue.hpp"
#include "support/error.hpp"
#include "templates/check/trial.hpp"
#include "templates/ops/attention/check/spec.hpp"
#include "templates/source.hpp"

namespace attnjit::templates::attention {
namespace {

using Catch::Matchers::ContainsSubstring;
using Catch::Matchers::StartsWith;

const Target& gfx942() { return find_target("gfx942"); }

Tensor packed(const std::vector<int64_t>& shape, DType dtype = DType::kBF16) {
  alignas(16) static char memory[16];
  Tensor tensor{.data = memory, .dtype = dtype, .rank = static_cast<int>(shape.size())};
  int64_t stride = 1;
  for (int d = tensor.rank - 1; d >= 0; --d) {
    tensor.shape[d] = shape[d];
    tensor.strides[d] = stride;
    stride *= shape[d];
  }
  return tensor;
}

Problem forward(const std::vector<int64_t>& shape = {5, 4, 76, 32}) {
  Problem p{&kOperation};
  for (const Role role : {kQ, kK, kV, kOut}) p.tensors[role] = packed(shape);
  return p;
}

Problem backward() {
  Problem p = forward();
  for (const Role role : {kGradOut, kGradQ, kGradK, kGradV}) p.tensors[role] = p.tensors[kQ];
  p.tensors[kStats] = packed({5, 4, 76, 2}, DType::kF32);
  return p;
}

// The message, after "invalid: " or "unsupported: ".
std::string refusal(const Problem& problem) {
  try {
    make_plan(gfx942(), problem, nullptr);
  } catch (const Error& error) {
    return std::string(error.code() == ErrorCode::kUnsupported ? "unsupported: " : "invalid: ") +
           error.what();
  }
  return "accepted";
}

std::string refusal_with(Role role, const Tensor& tensor, Problem p = forward()) {
  p.tensors[role] = tensor;
  return refusal(p);
}

auto says(const char* kind, const char* subject, const char* detail) {
  return Catch::Matchers::Predicate<std::string>(
      [=](const std::string& text) {
        return text.starts_with(kind) && text.find(subject) != text.npos &&
               text.find(detail) != text.npos;
      },
      fmt::format("{}, naming '{}' and '{}'", kind, subject, detail));
}

TEST_CASE("a target is found by name, with feature flags, and by product") {
  for (const auto& [given, name] : {std::pair{"gfx942:sramecc+:xnack-", "gfx942"},
                                    {"MI300X", "gfx942"},
                                    {"mi250x", "gfx90a"},
                                    {"GFX1100", "gfx1100"},
                                    {"RX 7900 XTX", "gfx1100"},
                                    {"r9700", "gfx1201"},
                                    {"h100", "sm_90"},
                                    {"sm_90a", "sm_90"},
                                    {"sm80", "sm_80"}}) {
    CHECK(find_target(given).name == name);
  }
  for (const char* unknown : {"gfx9999", "sm_75", "", "mi", "gfx94"}) {
    CHECK_THROWS_WITH(find_target(unknown),
                      ContainsSubstring("unknown target") && ContainsSubstring("gfx942"));
  }
}

TEST_CASE("a size past a limit is refused with its value and the limit") {
  CHECK(refusal(forward({1, 4, 8, 128})) == "accepted");
  CHECK_THAT(refusal(forward({1, 4, 8, 129})), says("unsupported", "head dim is 129", "128"));
  CHECK_THAT(refusal(forward({1, kMaxHeads + 1, 8, 8})), says("unsupported", "heads", "to 256"));
  CHECK_THAT(refusal(forward({1, 1, kMaxLength + 1, 8})), says("unsupported", "length", "1048576"));
  CHECK_THAT(refusal(forward({1, 1, int64_t{1} << 32, 8})),
             says("unsupported", "length", "1048576"));
  CHECK_THAT(refusal(forward({int64_t{1} << 32, 1, 1, 8})), says("unsupported", "rows", "at most"));
  CHECK_THAT(refusal(forward({1 << 29, 1, kMaxLength, 8})), says("unsupported", "blocks", "limit"));
  Problem p = forward();
  p.scalars[0] = 1e30;
  CHECK_THAT(refusal(p), says("unsupported", "scale", "1e+30"));
  p.scalars[0] = NAN;
  CHECK_THAT(refusal(p), says("invalid", "scale", "nan"));
}

TEST_CASE("a tensor that does not fit is refused by name") {
  CHECK_THAT(refusal_with(kV, {}), says("invalid", "v is missing", ""));
  CHECK_THAT(refusal_with(kQ, packed({76, 32})), says("invalid", "q has 2", "3"));
  CHECK_THAT(refusal_with(kK, packed({5, 4, 76, 16})), says("invalid", "k has", "16]"));
  CHECK_THAT(refusal_with(kV, packed({5, 4, 75, 32})), says("invalid", "v has", "75"));
  CHECK_THAT(refusal_with(kOut, packed({1, 4, 76, 32})), says("invalid", "q has", "out"));
  CHECK_THAT(refusal_with(kBias, packed({2, 4, 76, 76})), says("invalid", "bias", "[2, 4"));
  CHECK_THAT(refusal_with(kMask, packed({5, 1, 1, 75})), says("invalid", "mask", "75"));
  CHECK_THAT(refusal_with(kGate, packed({5, 4, 1, 32})), says("invalid", "gate", "shape"));
  CHECK_THAT(refusal_with(kLse, packed({4, 76}, DType::kF32)), says("invalid", "lse", "shape"));
  CHECK_THAT(refusal(forward({-5, 4, 76, 32})), StartsWith("invalid"));
}

TEST_CASE("a wrong dtype is refused by name") {
  const std::vector<int64_t> shape{5, 4, 76, 32};
  CHECK_THAT(refusal_with(kK, packed(shape, DType::kF16)), says("invalid", "k is fp16", "bf16"));
  CHECK_THAT(refusal_with(kBias, packed({76, 76}, DType::kBool)), says("invalid", "bias", "bool"));
  CHECK_THAT(refusal_with(kLse, packed({5, 4, 76})), says("invalid", "lse", "fp32"));
}

TEST_CASE("memory that a kernel could not use is refused") {
  Tensor tensor = forward().tensors[kQ];
  tensor.strides[0] = 0;
  CHECK(refusal_with(kK, tensor) == "accepted");
  CHECK_THAT(refusal_with(kOut, tensor), says("invalid", "out", "stride of 0"));
  tensor.data = static_cast<char*>(tensor.data) + 1;
  CHECK_THAT(refusal_with(kK, tensor), says("invalid", "k", "aligned"));
  tensor.data = nullptr;
  CHECK_THAT(refusal_with(kK, tensor), says("invalid", "k", "null"));
}

TEST_CASE("a backward pass names what it lacks") {
  CHECK(refusal(backward()) == "accepted");
  CHECK_THAT(refusal_with(kStats, {}, backward()), says("invalid", "stats", "backward"));
  CHECK_THAT(refusal_with(kGradK, {}, backward()), says("invalid", "grad_k", "missing"));
  CHECK_THAT(refusal_with(kGradBias, packed({4, 76, 76}), backward()),
             says("invalid", "bias is missing", "grad_bias"));
}

TEST_CASE("empty tensors launch nothing") {
  for (size_t axis = 0; axis < 4; ++axis) {
    std::vector<int64_t> shape{5, 4, 76, 32};
    shape[axis] = 0;
    CHECK(make_plan(gfx942(), forward(shape), nullptr).variants().empty());
  }
}

TEST_CASE("the variants of one signature serve chunks of any number of rows") {
  for (const Target& target : targets()) {
    for (const ModelCall& call : selftest::model_calls(590)) {
      if (call.signature.operation != &kOperation) continue;
      Spec c = model_spec(call);
      c.backward = true;
      c.batch = c.samples = 1;
      for (const int pass : {0, 1}) {
        c.rows = 590;
        const auto prewarmed = variants_for(target, dry_plan(target, make_case(c), pass).signature);
        for (const int rows : {1, 4, 128, 129, 516}) {
          c.rows = rows;
          INFO(target.name << " " << c.name << " " << rows);
          const Plan plan = dry_plan(target, make_case(c), pass);
          REQUIRE(!plan.variants().empty());
          for (const Variant& variant : plan.variants()) {
            REQUIRE(std::ranges::count(prewarmed, variant) == 1);
            REQUIRE(std::ranges::count(prewarmed, generic_of(variant)) == 1);
          }
        }
      }
    }
  }
}

TEST_CASE("the variants for any length are the generic ones of every length") {
  Fields s{.heads = 4, .head_dim = 32, .bias = DType::kBF16};
  const auto generic = variants_for(gfx942(), s.signature());
  for (s.keys = 1; s.keys < 700; s.keys += 7) {
    s.queries = s.keys;
    const auto exact = variants_for(gfx942(), s.signature());
    REQUIRE(!exact.front().generic());
    for (const Variant& variant : exact)
      REQUIRE(std::ranges::count(generic, generic_of(variant)) == 1);
  }
}

bool within_limits(const Variant& variant) {
  if (!is_tiled(variant.kernel)) return true;
  const Config config = config_of(variant);
  return config.threads() > 0 && config.threads() <= kMaxThreads &&
         config.stage().shared_bytes() <= variant.target->max_shared_bytes && tile_fits(variant);
}

TEST_CASE("no tile exceeds its target's threads or shared memory, at any head dim") {
  for (const Target& target : targets()) {
    for (int dim = 1; dim <= kMaxHeadDim; dim += dim % 8 == 0 ? 1 : 7) {
      for (int kind = 0; kind < 24; ++kind) {
        const bool backward = kind % 2 != 0;
        const int length = kind / 4 % 2 != 0 ? 590 : 20;
        const Fields s{.heads = 4,
                       .head_dim = dim,
                       .queries = length,
                       .keys = length,
                       .dtype = static_cast<DType>(kind / 8 + 1),
                       .bias = DType::kF32,
                       .pair_mask = dim % 3 == 0,
                       .aligned = kind / 2 % 2 != 0 && dim % 8 == 0,
                       .backward = backward,
                       .bias_gradient = backward};
        for (Variant variant : variants_for(target, s.signature())) {
          for (const Tile& tile : tile_candidates(variant)) {
            variant.tile = tile;
            if (!within_limits(variant)) FAIL(target.name << " " << kernel_name(variant));
          }
        }
      }
    }
  }
}

TEST_CASE("a grid stays within the hardware's limits when rows times heads pass 65535") {
  for (const Target& target : targets()) {
    const Spec c{.rows = 3'000'000, .heads = 8, .queries = 4, .keys = 4, .backward = true};
    for (const int pass : {0, 1}) {
      const Plan plan = dry_plan(target, make_case(c), pass);
      uint64_t most_blocks = 0;
      for (const Variant& variant : plan.variants()) {
        const auto [grid, threads] = launch_shape(variant, plan.parameter(0));
        REQUIRE((grid[0] >= 1 && uint64_t{grid[0]} * threads <= UINT32_MAX));
        REQUIRE((grid[1] >= 1 && grid[1] <= 65535 && grid[2] >= 1 && grid[2] <= 65535));
        most_blocks = std::max(most_blocks, uint64_t{grid[0]} * grid[1] * grid[2]);
      }
      CHECK(most_blocks > 65535);
    }
  }
}

TEST_CASE("the forward pass's workspace is one copy of the bias and one of the mask") {
  Spec c{.rows = 1024, .heads = 4, .queries = 1024, .keys = 1024};
  c.mask = DType::kF32;
  const size_t bias = size_t{4} * 1024 * 1024 * 2, mask = size_t{1024} * 1024 * 4;
  for (const Target& target : targets()) {
    // Hopper's copy is float32, and comes with 8 bytes for each row and one for 512 of the bias.
    const size_t staging = target.name == "sm_90" ? bias + 1024 * 8 + bias / 2 / 512 : 0;
    CHECK(dry_plan(target, make_case(c), 0).workspace_bytes <= bias + mask + staging + 4096);
  }
}

TEST_CASE("the backward pass's workspace holds nothing of size N x N for each row") {
  Spec c{.rows = 1024, .heads = 4, .queries = 1024, .keys = 1024};
  c.backward = true;
  const size_t q = size_t{1024} * 1024 * 128 * 2;
  // The backward pass keeps a copy of grad_out. The scores would take 32 times as much.
  CHECK(dry_plan(gfx942(), make_case(c), 1).workspace_bytes < 2 * q);
}

TEST_CASE("variants have the same source only if they are equal") {
  std::map<std::string, Variant> seen;
  for (const Case& c : selftest::cases(harness::Tier::kSmall)) {
    for (const Variant& variant : variants_needed(gfx942(), c, harness::Lengths::kBoth)) {
      INFO(kernel_name(variant));
      REQUIRE(seen.emplace(source(variant), variant).first->second == variant);
    }
  }
}

TEST_CASE("every include of the models' kernels is found on every target") {
  for (const Target& target : targets()) {
    for (ModelCall call : selftest::model_calls(76)) {
      call.backward = call.signature.operation == &kOperation;
      for (const Variant& variant :
           variants_needed(target, selftest::case_of(call), Lengths::kExact)) {
        INFO(target.name << " " << kernel_name(variant));
        REQUIRE_NOTHROW(source(variant));
      }
    }
  }
}

TEST_CASE("an include that cannot be found is an error that names it and its includer") {
  Variant variant = variants_needed(gfx942(), make_case(Spec{}), Lengths::kExact).front();
  Operation without_mma = kOperation;
  std::vector<KernelSpec> specs(kOperation.kernels.begin(), kOperation.kernels.end());
  without_mma.kernels = specs;
  specs[variant.kernel].source = [](const Variant& v) {
    const Source usual = source_of(v);
    static const Family kFamily = {usual.family.arch, "amd"};
    return Source{kFamily, usual.file, usual.configuration, usual.fixed_sizes,
                  usual.parameter_bytes};
  };
  variant.signature.operation = &without_mma;
  CHECK_THROWS_WITH(source(variant), StartsWith("templates/arch/amd/layout.hpp includes arch/mma"));
}

TEST_CASE("signatures and tiles survive being written as text, and bad text is refused") {
  const Fields s{.heads = 16,
                 .head_dim = 48,
                 .queries = 32,
                 .keys = 128,
                 .dtype = DType::kF32,
                 .bias = DType::kF16,
                 .precision = Precision::kBF16,
                 .shared_bias = false,
                 .pair_mask = true,
                 .aligned = false,
                 .backward = true,
                 .bias_gradient = true};
  CHECK(parse_signature(to_string(s.signature())) == s.signature());
  for (const char* bad :
       {"", "heads=4", "heads=4 head_dim=32 colour=red", "heads=4x head_dim=32"}) {
    CHECK_THROWS_AS(parse_signature(bad), Error);
  }
  const Tile tile = variants_for(gfx942(), s.signature()).front().tile;
  CHECK(parse_tile(kTuningSpace, to_string(tile)) == tile);
  for (const char* bad : {"", "w4", "w4w4r1t1k1s1b1", "w4g1r1t1k1s1b1x", "w4g1r1t1k1s1b1x2",
                          "w-4g1r1t1k1s1b1", "w70000g1r1t1k1s1b1"}) {
    CHECK(!parse_tile(kTuningSpace, bad));
  }
}

}  // namespace
}  // namespace attnjit::templates::attention
