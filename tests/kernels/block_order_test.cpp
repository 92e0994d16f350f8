// Where attention's blocks read, by the kernels' own index code, and what that costs in traffic.
#include <fmt/format.h>

#include <catch2/catch_test_macros.hpp>
#include <random>
#include <set>

#include "simulator/block.hpp"
#include "simulator/simulator.hpp"
#include "templates/check/trial.hpp"
#include "templates/ops/attention/check/spec.hpp"
#include "templates/source.hpp"

namespace attnjit::templates::attention {
namespace {

// The first bytes that a block reads of k, of v and of the bias. All are 0 if it has no work.
using Reads = std::array<uintptr_t, 3>;
enum Read : uint8_t { kOfKeys, kOfValues, kOfBias };

constexpr const char* kProbe = R"(
extern "C" __attribute__((visibility("default"))) void probe(const Args& args, void* (*reads)[3]) {
  const WorkTile work(args);
  if (work.batch.outer >= args.outers) return;
  reads[block_index()][0] = HeadMatrix(args.k, work.row(0)).address(0, 0);
  reads[block_index()][1] = HeadMatrix(args.v, work.row(0)).address(0, 0);
  reads[block_index()][2] = PairCursor<kBF16>(args, args.packed_bias, work.batch, work.first).tiles[0];
})";

// Of the forward pass on gfx942, in the order in which blocks are launched.
std::vector<Reads> reads_of(const Spec& spec, Order order, int compute_units = 0) {
  Case c = make_case(spec);
  c.problem.compute_units = compute_units;
  const Plan plan = dry_plan(find_target("gfx942"), c, 0);
  Variant variant = generic_of(plan.variants()[1]);
  auto tiling = variant.tile.as<Tiling>();
  tiling.order = order;
  variant.tile = Tile::of(kTuningSpace, tiling);
  const auto probe = reinterpret_cast<void (*)(const Args&, Reads*)>(
      simulator::build(Vendor::kAmd, source(variant) + kProbe, "probe").entry);

  const auto grid = launch_shape(variant, plan.parameter(1)).grid;
  std::vector<Reads> reads(size_t{grid[0]} * grid[1]);
  simulator::run({.grid = grid, .threads = 1, .wave_size = 1, .kernel = [&] {
                    probe(plan.parameter(1).as<Args>(), reads.data());
                  }});
  return reads;
}

// An MI300X deals blocks out to eight chiplets in turn, and each runs those that fit its 38 compute
// units. They stream more than its 4 MiB of cache, so a line is fetched once for each such round
// that reads it. This gives the fetches for each line.
double fetches(const std::vector<Reads>& reads, Read which, size_t unit_blocks, size_t line_bytes) {
  std::set<uintptr_t> lines;
  std::set<std::array<size_t, 3>> fetched;
  std::array<size_t, 8> started{};
  for (size_t block = 0; block < reads.size(); ++block) {
    if (reads[block] == Reads{}) continue;
    const size_t chiplet = block % 8, round = started[chiplet]++ / (38 * unit_blocks);
    lines.insert(reads[block][which] / line_bytes);
    fetched.insert({chiplet, round, reads[block][which] / line_bytes});
  }
  return static_cast<double>(fetched.size()) / static_cast<double>(lines.size());
}

Spec triangle(int tokens) {
  return {.rows = tokens, .heads = 4, .queries = tokens, .keys = tokens};
}

// Of k, v and the bias together, in bytes. Two blocks run on a compute unit.
double traffic(int tokens, Order order) {
  const std::vector<Reads> reads = reads_of(triangle(tokens), order);
  const double keys = fetches(reads, kOfKeys, 2, 128), bias = fetches(reads, kOfBias, 2, 128);
  const double bytes = 2.0 * tokens * tokens * 4 * (2 * 32 * keys + bias);
  UNSCOPED_INFO(
      fmt::format("{} tokens in order {}: k and v {:.2f} times, the bias {:.0f}, {:.2f} GB", tokens,
                  int{order}, keys, bias, bytes / 1e9));
  return bytes;
}

TEST_CASE("an MI300X fetches k and v at most 1.5 times at 768 tokens") {
  const Plan plan = dry_plan(find_target("gfx942"), make_case(triangle(768)), 0);
  const auto usual = static_cast<Order>(plan.variants()[1].tile.as<Tiling>().order);
  const std::vector<Reads> reads = reads_of(triangle(768), usual);
  for (const size_t unit_blocks : {2, 3, 4}) {
    CHECK(fetches(reads, kOfKeys, unit_blocks, 128) <= 1.5);
    CHECK(fetches(reads, kOfValues, unit_blocks, 128) <= 1.5);
  }
  // A head's 64 bytes are half a line.
  const std::vector<Reads> as_launched = reads_of(triangle(768), kAsLaunched);
  CHECK(fetches(as_launched, kOfKeys, 2, 64) == 6);
  CHECK(fetches(as_launched, kOfKeys, 2, 128) >= 8);
}

TEST_CASE("bands of blocks save traffic with the bias counted too") {
  for (const int tokens : {384, 768, 1408}) {
    const double in_bands = traffic(tokens, kInBands);
    const double as_launched = traffic(tokens, kAsLaunched);
    const double in_whole_rows = traffic(tokens, kInWholeRows);
    CHECK((in_bands < as_launched / 3 && in_bands < in_whole_rows));
  }
}

TEST_CASE("every order gives each piece of work to one block, on any number of chiplets") {
  std::mt19937 random(1);
  const auto up_to = [&](unsigned most) { return static_cast<int>(random() % most) + 1; };
  for (int i = 0; i < 25; ++i) {
    Spec spec{.batch = up_to(2), .samples = up_to(2), .rows = up_to(50), .heads = up_to(6)};
    spec.queries = up_to(2500);
    spec.bias_spread = i % 3 == 0 ? kBiasPerSample : kSharedBias;
    // Its last line of the grid has blocks to spare.
    if (i == 0) spec = {.rows = 66001, .heads = 2};
    const int compute_units = 38 * up_to(8);
    const auto work_of = [&](Order order) {
      std::vector<Reads> reads = reads_of(spec, order, compute_units);
      std::erase(reads, Reads{});
      std::ranges::sort(reads);
      return reads;
    };
    const std::vector<Reads> wanted = work_of(kAsLaunched);
    for (const Order order : {kInBands, kInWholeRows, kInNarrowBands}) {
      CAPTURE(i, order);
      REQUIRE((work_of(order) == wanted));
    }
  }
}

}  // namespace
}  // namespace attnjit::templates::attention
