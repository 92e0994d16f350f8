// The pair layers' plans and variants, on every target.

#include <fmt/format.h>

#include <algorithm>
#include <catch2/catch_test_macros.hpp>

#include "selftest/catalogue.hpp"
#include "templates/check/trial.hpp"
#include "templates/pair/pair.hpp"
#include "templates/source.hpp"

namespace attnjit::templates::pair {
namespace {

std::vector<Signature> layers_at_every_width() {
  std::vector<Signature> all;
  for (const int channels : {64, 128, 256}) {
    for (const int width : {64, 128, 256}) {
      for (const std::string& rest :
           {fmt::format("transition hidden={}", 8 * width), fmt::format("trimul hidden={}", width),
            fmt::format("triangle_attention heads=4 head_dim={}", width / 4)}) {
        all.push_back(parse_signature(fmt::format("operation={} channels={}", rest, channels)));
      }
    }
  }
  for (const char* composed :
       {"transition hidden=512 dtype=fp32 precision=full", "transition hidden=96 offsets=1 relu=1",
        "trimul hidden=128 dtype=fp32 precision=full", "trimul hidden=512 offsets=1",
        "triangle_attention heads=4 head_dim=32 dtype=fp32 precision=full",
        "triangle_attention heads=12 head_dim=32"}) {
    all.push_back(parse_signature(fmt::format("operation={} channels=128", composed)));
  }
  return all;
}

TEST_CASE("the variants of a pair layer at one length serve it exactly, and any other") {
  for (const Target& target : targets()) {
    for (const Signature& layer : layers_at_every_width()) {
      if (layer.as<Fields>().channels != 128) continue;
      std::vector<Plan> plans;
      for (const int tokens : {15, 16, 590, 5000}) {
        const harness::ModelCall call{.signature = layer, .tokens = tokens, .samples = 1};
        plans.push_back(dry_plan(target, selftest::case_of(call), 0));
      }
      for (const Plan& own : plans) {
        INFO(target.name << " " << to_string(own.signature));
        const auto prewarmed = variants_for(target, own.signature);
        REQUIRE(!own.variants().empty());
        for (const Variant& variant : own.variants())
          REQUIRE(std::ranges::count(prewarmed, variant) == 1);
        for (const Plan& other : plans) {
          for (const Variant& variant : other.variants())
            REQUIRE(std::ranges::count(prewarmed, generic_of(variant)) == 1);
        }
      }
    }
  }
}

TEST_CASE("at full precision, a long pair layer takes less workspace than twice its x") {
  constexpr int kTokens = 3000;
  for (const Signature& layer : layers_at_every_width()) {
    if (!layer.as<Fields>().is_full_fp32()) continue;
    const harness::ModelCall call{.signature = layer, .tokens = kTokens, .samples = 1};
    const Plan plan = dry_plan(find_target("gfx942"), selftest::case_of(call), 0);
    INFO(to_string(layer));
    CHECK(plan.signature.as<Fields>().is_full_fp32());
    CHECK(plan.workspace_bytes < size_t{2} * kTokens * kTokens * 128 * sizeof(float));
  }
}

TEST_CASE("a pair layer's built-in tiles fit their target, at every width") {
  for (const Target& target : targets()) {
    for (const Signature& layer : layers_at_every_width()) {
      for (const Variant& variant : variants_for(target, layer)) {
        INFO(target.name << " " << kernel_name(variant));
        REQUIRE((variant.tile == Tile{} || tile_fits(variant)));
      }
    }
  }
}

}  // namespace
}  // namespace attnjit::templates::pair
