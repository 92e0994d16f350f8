// The parts of tuning, and how stored tiles reach a call. test_tuning.py runs whole jobs.

#include <sys/resource.h>

#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <cmath>
#include <random>
#include <thread>

#include "host.hpp"
#include "runtime/tuning/stored.hpp"
#include "runtime/tuning/verdict.hpp"
#include "templates/source.hpp"

namespace attnjit::tuning_test {

using Catch::Matchers::ContainsSubstring;
using Catch::Matchers::EndsWith;
using runtime::Search;
using runtime::Verdict;
using templates::Tile;
using templates::Variant;
using namespace mocks;

constexpr const char* kMockModel = "Mock AMD GPU, 0 compute units";

// Runs batches as a job does, until there is a verdict. `work` is a launch's, by its number.
Verdict::Outcome race(std::mt19937& random, double speedup, double noise, double (*work)(int)) {
  std::vector<runtime::Sample> samples[2];
  Verdict verdict = runtime::judge({}, {});
  for (uint64_t batch = 0; verdict.outcome == Verdict::kOpen; ++batch) {
    std::vector<int> sides(verdict.next_samples, 1);
    sides.resize(sides.size() + std::max(verdict.next_samples, runtime::kIncumbentSamples));
    std::ranges::shuffle(sides, random);
    for (int launch = 0; const int side : sides) {
      const double time = work(launch++) * std::exp(noise * std::normal_distribution()(random));
      samples[side].push_back({batch, side == 1 ? time / speedup : time});
    }
    verdict = runtime::judge(samples[0], samples[1]);
  }
  return verdict.outcome;
}

TEST_CASE("verdicts follow the true times, whatever else makes launches differ") {
  std::mt19937 random(1);
  const auto of_40 = [&](Verdict::Outcome outcome, double speedup, double noise, auto work) {
    int count = 0;
    for (int i = 0; i < 40; ++i) count += race(random, speedup, noise, work) == outcome;
    return count;
  };
  const auto even = [](int) { return 1.0; };
  const auto masked = [](int launch) { return launch % 2 == 0 ? 1 : 0.6; };
  const auto slowing = [](int launch) { return 1 + 0.002 * launch; };
  const auto tiny = [](int) { return 0.005; };
  CHECK(of_40(Verdict::kWins, 1.03, 0.01, +even) == 40);
  CHECK(of_40(Verdict::kWins, 1.10, 0.05, +even) == 40);
  CHECK(of_40(Verdict::kWins, 1.10, 0.01, +masked) >= 30);  // the rest are left undecided
  CHECK(of_40(Verdict::kLoses, 1.10, 0.01, +masked) == 0);
  CHECK(of_40(Verdict::kLoses, 1.00, 0.03, +even) == 40);
  CHECK(of_40(Verdict::kLoses, 1.00, 0.01, +masked) >= 30);
  CHECK(of_40(Verdict::kWins, 1.00, 0.01, +masked) == 0);
  CHECK(of_40(Verdict::kLoses, 1.00, 0.00, +slowing) == 40);
  CHECK(of_40(Verdict::kLoses, 1.10, 0.00, +tiny) == 40);
  CHECK(of_40(Verdict::kTooNoisy, 1.00, 0.50, +even) == 40);
}

TEST_CASE("launches with other arguments are not compared") {
  std::vector<runtime::Sample> incumbent(100, {1, 1.0}), challenger(100, {2, 0.25});
  CHECK(runtime::judge(incumbent, challenger).outcome == Verdict::kOpen);
  challenger.resize(1000, challenger.back());
  CHECK(runtime::judge(incumbent, challenger).outcome == Verdict::kTooNoisy);
}

TEST_CASE("two searches merge into one that keeps every verdict") {
  const Variant untuned = Host::variants("gfx942", 590)[0];
  const std::vector<Tile> tiles = tile_candidates(untuned);
  Search first{.best = tiles[0], .size = 100}, second = first;
  first.promote(tiles[1], 1.1);
  second.reject(tiles[3]);
  second.promote(tiles[2], 1.2);

  second.merge(first);
  CHECK(second.best == tiles[1]);
  CHECK(second.candidates(untuned).front() == tiles[2]);  // the two have yet to meet
  second.promote(tiles[2], 1.1);
  Search behind = first;
  first.merge(second);
  CHECK((first.best == tiles[2] && first.has_beaten(tiles[3])));
  second.merge(behind);
  CHECK(second.best == tiles[2]);

  const Search larger = behind.again(untuned, 401);
  first.merge(larger);
  CHECK(first == larger);
  first.merge(second);
  CHECK(first == larger);
  CHECK(first.candidates(untuned).front() == untuned.tile);
}

TEST_CASE("a search is read back, and of one on another source only the tile") {
  const Variant untuned = Host::variants("gfx942", 590)[0];
  const std::vector<Tile> tiles = tile_candidates(untuned);
  const Search search{tiles[1], 100, 1.25, true, {tiles[0], tiles[2]}, {tiles[3]}};
  std::string text = to_string(search, untuned);
  CHECK(runtime::parse_search(text + "a later release's line\n", untuned) == search);
  for (size_t size = 0; size < text.size(); ++size) {
    const auto cut = runtime::parse_search(text.substr(0, size), untuned);
    CHECK((!cut || cut->speedup >= 1));
  }
  text.insert(text.find("source ") + 7, "0");
  CHECK(runtime::parse_search(text, untuned) == Search{.best = tiles[1]});
}

struct Tuned : Host {
  void store(int tokens, const Tile& tile, const std::string& model = kMockModel) const {
    jit::Jit jit(jit::Options::from_environment());
    runtime::store_search(jit, variants("gfx942", tokens)[0], model,
                          {.best = tile, .size = 1L << 30});
  }

  std::string kernel_at(int tokens, attnjit_on_miss policy = ATTNJIT_ON_MISS_BLOCK) {
    Runtime runtime = create(policy);
    run(runtime, Call(tokens));
    return hip.last_forward_kernel.load();
  }

  const Variant untuned = variants("gfx942", 590)[0];
  const Tile tuned = tile_candidates(untuned).back();
  const std::string tuned_text = to_string(tuned), built_in_text = to_string(untuned.tile);
};

TEST_CASE_METHOD(Tuned, "a tuned tile holds for its range of lengths and its model of GPU") {
  store(590, tuned);
  for (const int tokens : {513, 590, 768}) CHECK_THAT(kernel_at(tokens), EndsWith(tuned_text));
  for (const int tokens : {512, 769}) CHECK_THAT(kernel_at(tokens), EndsWith(built_in_text));
  store(1000, tuned, "Mock AMD GPU, 38 compute units");
  CHECK_THAT(kernel_at(1000), EndsWith(built_in_text));
}

TEST_CASE_METHOD(Tuned, "a tile that a release stored is used, unless it does not fit") {
  Tile huge = tuned;
  huge.values[0] = 64;
  const CapturedErrors errors;
  for (const auto& [stored, used] : {std::pair(tuned, tuned), std::pair(huge, untuned.tile)}) {
    const jit::Request key{.target = "gfx942", .source = "forward " + to_string(untuned.signature)};
    jit::Jit(jit::Options::from_environment()).put_value(key, "tuned tile", to_string(stored));
    CHECK_THAT(kernel_at(590), EndsWith(to_string(used)));
  }
  CHECK(errors.messages() == 1);
}

TEST_CASE_METHOD(Tuned, "no call waits for a tuned tile while the built-in one is cached") {
  prewarm(600);
  store(590, tuned);
  CHECK_THAT(kernel_at(600, ATTNJIT_ON_MISS_NEVER), EndsWith(built_in_text));
  tools.set("hold");
  Runtime runtime = create(ATTNJIT_ON_MISS_BLOCK);
  run(runtime, Call(600));
  CHECK_THAT(hip.last_forward_kernel.load(), ContainsSubstring("q600") && EndsWith(built_in_text));
  tools.clear("hold");
  CHECK(eventually([&] {
    run(runtime, Call(600));
    return std::string_view(hip.last_forward_kernel.load()).ends_with(tuned_text);
  }));
}

TEST_CASE_METHOD(Tuned, "a tuned tile that the driver rejects gives way to the built-in one") {
  prewarm();
  kernel_at(400);
  store(590, tuned);
  const CapturedErrors errors;
  Runtime runtime = create(ATTNJIT_ON_MISS_BLOCK);
  run(runtime, Call(400));  // which loads the helpers
  hip.reject_loads = 2;
  run(runtime, Call(590));
  CHECK_THAT(hip.last_forward_kernel.load(), ContainsSubstring("q590") && EndsWith(built_in_text));
  CHECK(errors.messages() == 0);
}

TEST_CASE_METHOD(Tuned, "candidates compile behind the job's own kernels, at the least priority") {
  prewarm(590);
  runtime::Settings settings = runtime::Settings::from_environment();
  if (!settings.tunes) SKIP("this process has a quota of one core");
  Runtime runtime = create();
  const auto launch_some = [&] {
    for (int i = 0; i < 8; ++i) run(runtime, Call(590));
    ++hip.synchronizations;
  };
  tools.set("hold");
  run(runtime, Call(300));
  REQUIRE(compile_started());
  CHECK(eventually([&] { return launch_some(), runtime.counters().timed_launches > 0; }));
  for (int i = 0; i < 25; ++i, usleep(2000)) launch_some();
  CHECK(tools.compiles().size() == 1);
  const int own = getpriority(PRIO_PROCESS, 0);
  CHECK(getpriority(PRIO_PROCESS, tools.compiles().at(0)) == own);

  tools.clear("hold");
  REQUIRE(eventually([&] { return launch_some(), tools.compiles().size() > 1; }));
  CHECK(getpriority(PRIO_PROCESS, tools.compiles().at(1)) == 19);
  CHECK(runtime.counters().compiles == 1);
}

TEST_CASE_METHOD(Tuned, "threads launch on both platforms while faster tiles take over") {
  if (!runtime::Settings::from_environment().tunes) SKIP("this process has a quota of one core");
  static std::string built_in[2];
  built_in[0] = built_in_text;
  built_in[1] = to_string(variants("sm_90", 590)[0].tile);
  hip.milliseconds = cuda.milliseconds = [](const Launch* launch) {
    const std::string_view name = launch->kernel;
    return name.ends_with(built_in[0]) || name.ends_with(built_in[1]) ? 20.0 : 10.0;
  };
  Runtime runtime = create(ATTNJIT_ON_MISS_BLOCK);
  std::atomic<int> calls = 0;
  {
    std::vector<std::jthread> threads;
    for (const DLDevice device : {kMi300, kMi300, kH100, kH100}) {
      threads.emplace_back([&, device](const std::stop_token& stop) {
        for (; !stop.stop_requested(); ++calls, usleep(500)) run(runtime, Call(590, device));
      });
    }
    CHECK(eventually([&] {
      ++hip.synchronizations, ++cuda.synchronizations;
      const Counters counters = runtime.counters();
      return counters.tiles_improved >= 2 && counters.kernels_tuning == 0;
    }));
  }
  CHECK(hip.exact_forward_launches + cuda.exact_forward_launches == calls);
  for (const DLDevice device : {kMi300, kH100}) run(runtime, Call(590, device));
  CHECK_THAT(hip.last_forward_kernel.load(), !EndsWith(built_in[0]));
  CHECK_THAT(cuda.last_forward_kernel.load(), !EndsWith(built_in[1]));
}

}  // namespace attnjit::tuning_test
