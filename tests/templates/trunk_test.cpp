// The plans of the operations that project rows.
#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include "templates/operation.hpp"

namespace attnjit::templates {
namespace {

constexpr std::string_view kMean =
    "operation=outer_product_mean channels=64 hidden=32 out_channels=128 dtype=fp32 out=fp32 "
    "precision=tf32";
constexpr std::string_view kAverage =
    "operation=pair_weighted_average channels=64 heads=8 head_dim=32 z_channels=128 dtype=fp32 "
    "z=fp32 precision=tf32";

Plan plan_at(std::string_view call, const Extents& extents) {
  const Target& target = find_target("sm_90");
  return make_plan(target, example_call(target, parse_signature(call), extents), nullptr);
}

TEST_CASE("the MSA layers hold nothing for each pair's outer product, or each row's averages") {
  constexpr int64_t kTokens = 4000, kRows = 16384, kPart = 256 << 20;
  const Extents extents = {{"tokens", kTokens}, {"rows", kRows}, {"batch", 2}};
  CHECK(plan_at(kMean, extents).workspace_bytes < kPart + 140 * kTokens * kRows);
  CHECK(plan_at(kAverage, extents).workspace_bytes < kPart + 50 * kTokens * kTokens);
}

TEST_CASE("no size of an MSA needs a kernel of its own") {
  const std::string_view call = GENERATE(kMean, kAverage);
  CHECK((plan_at(call, {{"tokens", 3}, {"rows", 1}}).distinct_variants() ==
         plan_at(call, {{"tokens", 1299}, {"rows", 5000}}).distinct_variants()));
}

TEST_CASE("an MSA past a limit is refused with its size and the limit") {
  using Catch::Matchers::ContainsSubstring;
  const std::string_view call = GENERATE(kMean, kAverage);
  CHECK_THROWS_WITH(plan_at(call, {{"tokens", 40000}}),
                    ContainsSubstring("'tokens' has the extent 40000, and the limit is 32768"));
  CHECK_THROWS_WITH(plan_at(call, {{"rows", 2000000}}),
                    ContainsSubstring("'rows' has the extent 2000000"));
}

}  // namespace
}  // namespace attnjit::templates
