#include "prewarm/queue.hpp"

#include <algorithm>
#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <set>

#include "prewarm/selection.hpp"

namespace attnjit::prewarm {
namespace {

using templates::Variant;

// Two kernels for each length, of many rows and of one.
std::vector<Variant> kernels_for(const char* target) {
  std::vector<templates::Signature> calls;
  for (const int length : {2401, 2402, 2403, 2404, 2405}) {
    const std::string lengths =
        "queries=" + std::to_string(length) + " keys=" + std::to_string(length);
    calls.push_back(templates::parse_signature("heads=16 head_dim=32 bias=bf16 " + lengths));
  }
  return select_kernels({&templates::find_target(target)}, calls, {0, 1});
}

TEST_CASE("the queue deals each kernel once, and the generic ones first") {
  const std::vector<Variant> kernels = kernels_for(GENERATE("gfx942", "sm_90"));
  std::vector<Queue::Group*> threads(GENERATE(1, 2, 7));
  Queue queue(kernels);
  std::vector<const Variant*> dealt;
  while (const Variant* kernel = queue.take(threads[dealt.size() % threads.size()])) {
    dealt.push_back(kernel);
  }
  CHECK(dealt.size() == kernels.size());
  CHECK(std::set(dealt.begin(), dealt.end()).size() == kernels.size());
  CHECK(std::ranges::is_partitioned(dealt, &Variant::generic));
}

TEST_CASE("a thread keeps to the kernels that share bitcode, and then helps another") {
  std::vector<Variant> kernels = kernels_for("gfx942");
  std::erase_if(kernels, [](const Variant& kernel) { return kernel.generic(); });
  REQUIRE(kernels.size() == 10);
  Queue queue(kernels);
  Queue::Group *fast = nullptr, *slow = nullptr;
  const templates::Tile first = queue.take(fast)->tile, second = queue.take(slow)->tile;
  CHECK(first != second);
  for (int i = 0; i < 4; ++i) CHECK(queue.take(fast)->tile == first);
  for (int i = 0; i < 4; ++i) CHECK(queue.take(fast)->tile == second);
  CHECK(queue.take(slow) == nullptr);
}

}  // namespace
}  // namespace attnjit::prewarm
