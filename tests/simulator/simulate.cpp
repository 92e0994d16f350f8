// Runs selftest's cases in the simulator. CTest calls it, and so can you: see
// docs/internals/testing.md.
#include <fmt/format.h>

#include <algorithm>
#include <chrono>
#include <cstdio>

#include "selftest/catalogue.hpp"
#include "simulator/simulator.hpp"
#include "support/error.hpp"
#include "templates/check/trial.hpp"
#include "templates/source.hpp"

namespace attnjit::simulator {
namespace {

using harness::Case;
using harness::Lengths;
using harness::Tier;

constexpr const char* kUsage =
    "usage: simulate TARGET [--tier small|default|large] [--variants generic|exact|both]\n"
    "                [--tiles] [--old-nvrtc] [--random FIRST LAST] [--skip NAME]... [NAME...]";

struct Options {
  const templates::Target* target = nullptr;
  Lengths lengths = Lengths::kGeneric;
  bool tiles = false;
  std::string preamble;
  std::vector<Case> cases;
};

Options parse(std::vector<std::string> words) {
  std::ranges::reverse(words);
  const auto next = [&] {
    if (words.empty()) fail(ErrorCode::kInvalidArgument, "{}", kUsage);
    std::string word = words.back();
    words.pop_back();
    return word;
  };
  const auto choice = [&](std::initializer_list<std::string_view> names) {
    const auto* found = std::ranges::find(names, next());
    if (found == names.end()) fail(ErrorCode::kInvalidArgument, "{}", kUsage);
    return found - names.begin();
  };

  Options options{.target = &templates::find_target(next())};
  Tier tier = Tier::kSmall;
  std::vector<std::string> names, skips;
  while (!words.empty()) {
    const std::string word = next();
    if (word == "--tier") {
      tier = static_cast<Tier>(choice({"small", "default", "large"}));
    } else if (word == "--variants") {
      options.lengths = static_cast<Lengths>(choice({"exact", "generic", "both"}));
    } else if (word == "--tiles") {
      options.tiles = true;
    } else if (word == "--old-nvrtc") {
      options.preamble = "#define __CUDACC_VER_MAJOR__ 12\n";
    } else if (word == "--skip") {
      skips.push_back(next());
    } else if (word == "--random") {
      const uint64_t first = std::stoull(next()), last = std::stoull(next());
      for (uint64_t seed = first; seed <= last; ++seed) {
        std::ranges::copy(selftest::random_cases(seed), std::back_inserter(options.cases));
      }
    } else {
      names.push_back(word);
    }
  }
  if (options.cases.empty()) options.cases = selftest::cases(tier);
  for (const std::string& name : names) {
    if (std::ranges::none_of(options.cases,
                             [&](const Case& c) { return selftest::matches(c, {name}); })) {
      fail(ErrorCode::kInvalidArgument, "no case matches '{}'\n{}", name, kUsage);
    }
  }
  // Cases with sampled rows take up to hours, so they run only if they are named.
  std::erase_if(options.cases, [&](const Case& c) {
    return selftest::matches(c, skips) ||
           (names.empty() ? c.sampled : !selftest::matches(c, names));
  });
  return options;
}

// A search climbs from candidate to candidate, so one tile that lies some steps away comes last.
std::vector<templates::Tile> tiles_to_check(templates::Variant variant, uint64_t seed) {
  constexpr int kSteps = 5;
  std::vector<templates::Tile> tiles = tile_candidates(variant);
  harness::Random random(seed);
  for (int step = 0; step < kSteps; ++step) {
    const std::vector<templates::Tile> next = tile_candidates(variant);
    variant.tile = next[random.bits() % next.size()];
  }
  if (std::ranges::count(tiles, variant.tile) == 0) tiles.push_back(variant.tile);
  return tiles;
}

// Every tile that `tune` may choose must give the bits of the built-in one.
harness::Result run_tiles(Simulator& simulator, const Case& c) {
  harness::Trial trial(simulator, c, /*guards=*/false);
  harness::Result result;
  for (int pass = 0; pass < c.passes(); ++pass) {
    const auto planned = trial.plan(pass).variants();
    trial.check(pass, planned, result);
    if (pass + 1 != c.passes()) continue;
    for (size_t slot = 0; slot < planned.size() && result.passed(); ++slot) {
      std::vector<templates::Variant> variants(planned.begin(), planned.end());
      for (const templates::Tile& tile : tiles_to_check(planned[slot], c.seed + slot)) {
        variants[slot].tile = tile;
        trial.check(pass, variants, result);
        if (result.passed()) continue;
        result.failures.push_back("with " + kernel_name(variants[slot]));
        break;
      }
    }
  }
  return result;
}

int simulate(const Options& options) {
  Simulator simulator(*options.target, options.preamble);
  size_t failed = 0;
  for (const Case& c : options.cases) {
    fmt::print("{:<42}", c.name);
    std::fflush(stdout);  // a sanitizer's report follows the name of its case
    const auto start = std::chrono::steady_clock::now();
    harness::Result result;
    try {
      result = options.tiles ? run_tiles(simulator, c)
                             : run_case(simulator, c, options.lengths, /*guards=*/false);
    } catch (const Error& error) {
      if (error.code() == ErrorCode::kCompiler) throw;
      result.failures.emplace_back(error.what());
    }
    const std::chrono::duration<double> took = std::chrono::steady_clock::now() - start;
    fmt::print(" {} {:5.2f} s ", result.passed() ? "ok  " : "FAIL", took.count());
    for (const auto& found : result.comparisons) {
      fmt::print(" {} {:.1e}", found.tensor, found.error);
    }
    fmt::print("\n");
    if (result.passed()) continue;
    ++failed;
    fmt::print("    {}\n", c.description);
    for (const std::string& failure : result.failures) fmt::print("    {}\n", failure);
  }
  fmt::print("{} passed and {} failed on {}, with {} kernels\n", options.cases.size() - failed,
             failed, options.target->name, simulator.kernel_count());
  return failed == 0 && !options.cases.empty() ? 0 : 1;
}

}  // namespace
}  // namespace attnjit::simulator

int main(int argc, char** argv) {
  try {
    return attnjit::simulator::simulate(attnjit::simulator::parse({argv + 1, argv + argc}));
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 2;
  }
}
