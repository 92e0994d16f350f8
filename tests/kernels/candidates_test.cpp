// A job may run any candidate of a kernel, and any candidate of that in turn. Each must give the
// bits of the built-in tile.
#include <fmt/ranges.h>

#include <catch2/catch_test_macros.hpp>
#include <random>
#include <set>

#include "selftest/catalogue.hpp"
#include "simulator/simulator.hpp"
#include "templates/check/trial.hpp"
#include "templates/operation.hpp"
#include "templates/source.hpp"

namespace attnjit::templates {
namespace {

using harness::Case;

// The kernels of a case whose names have this in them.
struct Sample {
  std::string case_name, kernels;
};

// Its candidates, and then a tile that is several such steps away.
std::vector<Tile> tiles_to_try(Variant variant) {
  std::vector<Tile> tiles = tile_candidates(variant);
  std::mt19937 random(1);
  for (int step = 0; step < 6; ++step) {
    const std::vector<Tile> next = tile_candidates(variant);
    variant.tile = next[random() % next.size()];
  }
  tiles.push_back(variant.tile);
  return tiles;
}

std::string kind_of(const Variant& variant) {
  return fmt::format("{} {}", variant.signature.operation->name, variant.role());
}

// Run number i gives every kernel its i-th tile, so that few runs try them all. Returns the kinds
// of kernel that it has tried.
std::set<std::string> check_candidates(const char* target, const std::vector<Sample>& samples) {
  simulator::Simulator simulator(find_target(target));
  const std::vector<Case> cases = selftest::cases(harness::Tier::kSmall);
  std::set<std::string> kinds;
  for (const Sample& sample : samples) {
    const auto c = std::ranges::find(cases, sample.case_name, &Case::name);
    CAPTURE(sample.case_name, sample.kernels);
    REQUIRE(c != cases.end());
    harness::Trial trial(simulator, *c, /*guards=*/false);
    size_t runs = 1;
    for (int pass = 0; pass < c->passes(); ++pass) {
      std::vector<Variant> variants;
      std::vector<std::vector<Tile>> tiles;
      for (const Variant& planned : trial.plan(pass).variants()) {
        const Variant& variant = variants.emplace_back(generic_of(planned));
        const bool tuned = variant.tile != Tile{} &&
                           kernel_name(variant).find(sample.kernels) != std::string::npos;
        if (tuned) kinds.insert(kind_of(variant));
        tiles.push_back(tuned ? tiles_to_try(variant) : std::vector{variant.tile});
        runs = std::max(runs, tiles.back().size());
      }
      for (size_t run = 0; run < runs; ++run) {
        std::set<std::string> names;
        for (size_t i = 0; i < variants.size(); ++i) {
          variants[i].tile = tiles[i][run % tiles[i].size()];
          if (tiles[i].size() > 1) names.insert(kernel_name(variants[i]));
        }
        harness::Result result;
        trial.check(pass, variants, result);
        INFO(fmt::format("{} with {}", result.failures, names));
        REQUIRE(result.passed());
      }
    }
    REQUIRE(runs > 2);
  }
  return kinds;
}

TEST_CASE("every candidate of every kernel gives the same bits on gfx942") {
  const std::set<std::string> tried =
      check_candidates("gfx942", {{"length/65/many-rows", "forward"},
                                  {"backward/length/65", "backward"},
                                  {"transition/in-place/bf16", "transition"},
                                  {"trimul/in-place/bf16", "trimul"},
                                  {"triangle_attention/batches", "triangle_attention"},
                                  {"gemm/plain/tn", "product"},
                                  {"gemm/full/linear", "product"},
                                  {"atom_transformer/tf32/outlier", "atom_transformer"},
                                  {"pair_bias/one-block", "pair_bias"},
                                  {"outer_product_mean/tf32/one-cell", "outer_product_mean"},
                                  {"outer_product_mean/tf32/one-cell", "projection"},
                                  {"pair_weighted_average/tf32/one-cell", "pair_weighted_average"},
                                  {"token_mean/shared-add", "token_mean"},
                                  {"token_spread/add", "token_spread"},
                                  {"channel_affine/bias", "channel_affine"}});
  std::set<std::string> tunable;
  for (const Case& c : selftest::cases(harness::Tier::kSmall)) {
    for (const Variant& v : variants_needed(find_target("gfx942"), c, harness::Lengths::kGeneric)) {
      if (v.tile != Tile{}) tunable.insert(kind_of(v));
    }
  }
  CHECK(tried == tunable);
}

// Their lanes are laid out otherwise, which matters to the planes and to the copies of panels.
TEST_CASE("every candidate of trimul's kernels gives the same bits on RDNA") {
  check_candidates("gfx1100", {{"trimul/width/64x64", "trimul_factors"}});
  check_candidates("gfx1201", {{"trimul/width/64x64", "trimul_update"}});
}

TEST_CASE("on AMD, no kernel has more than 13 tiles for a job to compile") {
  for (const char* target : {"gfx908", "gfx942", "gfx950", "gfx1030", "gfx1100", "gfx1201"}) {
    for (const harness::ModelCall& call : selftest::model_calls(590)) {
      for (const Variant& variant : variants_for(find_target(target), call.signature)) {
        INFO(target << " " << kernel_name(variant));
        REQUIRE(tile_candidates(variant).size() <= 13);
      }
    }
  }
}

}  // namespace
}  // namespace attnjit::templates
