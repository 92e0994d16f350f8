// tuning_job [NAME=VALUE...]
//
// A model's trunk on the mock driver's gfx942, whose kernels take made-up times. It prints what
// happened as lines of "name value". test_tuning.py runs it; Options has the names.
//
// Each kernel's fastest tile lies two steps of the search from its built-in one, and every
// parameter that differs from that tile's costs 15 to 40%.
// If $CANDIDATES_CODE names a code object, that is cached as the code of every candidate.

#include <dlfcn.h>
#include <unistd.h>

#include <cmath>
#include <csignal>
#include <map>
#include <random>
#include <thread>

#include "../../runtime/api/recent_calls.hpp"
#include "pair_call.hpp"
#include "support/env.hpp"
#include "templates/ops/attention/attention.hpp"
#include "templates/source.hpp"

// The library has its own operator new, so allocations and locks are counted underneath it.
namespace {
thread_local long allocations_and_locks = 0;
}
extern "C" void* __libc_malloc(size_t);  // NOLINT(bugprone-reserved-identifier)
extern "C" ATTNJIT_API void* malloc(size_t bytes) noexcept {
  ++allocations_and_locks;
  return __libc_malloc(bytes);
}
extern "C" ATTNJIT_API int pthread_mutex_lock(pthread_mutex_t* mutex) noexcept {
  static std::atomic<void*> real;
  if (real == nullptr) real = dlsym(RTLD_NEXT, "pthread_mutex_lock");
  ++allocations_and_locks;
  return reinterpret_cast<int (*)(pthread_mutex_t*)>(real.load())(mutex);
}

namespace attnjit::mocks {
namespace {

using templates::Tile;
using templates::Variant;

std::map<std::string, double> options = {
    {"tokens", 590},  {"blocks", 480},  // ten passes of the trunk, as in one prediction of Protenix
    {"layers", 3},                      // 1 for attention's core alone, and 2 for the transition
    {"scale", 1},                       // of all times
    {"bad", 1},                         // 0 makes the built-in tiles the fastest
    {"alike", 0},                       // 1 gives all tiles the same time
    {"sluggish", 1},                    // times the time of the tile that is tried first
    {"noise", 0.01},                    // the deviation of a time's logarithm
    {"stalls", 0},                      // the share of launches that another process holds up
    {"masked", 0},                      // every second launch saves this share of its time
    {"chunked", 0},    // 1 gives every second call of the core a quarter of the rows
    {"threads", 1},    // each with a stream, and its part of the blocks
    {"capturing", 0},  // for the whole job
    {"refused", 0},    // 1 refuses the launch of each tile that is slower than the built-in one
    {"killed", 0},     // 1 sends SIGKILL once a tile has won
    {"seed", 1}};

// The host hears from its GPU after so many blocks, which are about 1000 launches.
constexpr int kBlocksAhead = 32;

struct MadeUpKernel {
  Variant untuned;
  Tile fastest;
  Tile first_tried;
  double fastest_ms;

  double ms(const Tile& tile) const {
    static const double alike = options["alike"], sluggish = options["sluggish"];
    if (alike != 0) return fastest_ms;
    double time = fastest_ms * (tile == first_tried ? sluggish : 1);
    for (size_t i = 0; i < tile.values.size(); ++i) {
      if (tile.values[i] == fastest.values[i]) continue;
      const bool is_built_in = tile.values[i] == untuned.tile.values[i];
      time *= is_built_in ? 1.15 : 1.2 + 0.05 * static_cast<double>((tile.values[i] + i) % 5);
    }
    return time;
  }
};

std::map<std::string, MadeUpKernel, std::less<>> kernels;  // by name, up to the tile

struct Totals {
  double ms = 0, built_in_ms = 0, fastest_ms = 0;  // without noise
  long other_tiles = 0;                            // launches
};
thread_local Totals totals;

// The middle one of the candidates that change only parameters which are still as built in.
Tile step_from(const Tile& tile, const Variant& untuned) {
  Variant variant = untuned;
  variant.tile = tile;
  std::vector<Tile> tiles = tile_candidates(variant);
  std::erase_if(tiles, [&](const Tile& other) {
    int changes = 0;
    for (size_t i = 0; i < tile.values.size(); ++i) {
      if (other.values[i] == tile.values[i]) continue;
      changes += tile.values[i] == untuned.tile.values[i] ? 1 : 2;
    }
    return changes != 1;
  });
  return tiles.empty() ? tile : tiles[tiles.size() / 2];
}

void cache_for_candidates(Variant variant, const fs::path& code) {
  jit::Jit jit(jit::Options::from_environment());
  const std::vector<Tile> tiles = tile_candidates(variant);
  for (const Tile& tile : std::span(tiles).subspan(1)) {
    variant.tile = tile;
    cache::Entry entry = *jit.get(runtime::request_for(variant)).entry;
    entry.bytes = read_file(code);
    jit.cache().put(entry);
  }
}

void make_up_times(const runtime::GivenCall& call) {
  templates::Problem problem;
  const runtime::Device& device = read_call(call, runtime::Data::kRequired, problem);
  for (const Variant& variant : make_plan(device.target(), problem, nullptr).distinct_variants()) {
    if (variant.tile == Tile{}) continue;
    if (const auto code = get_env("CANDIDATES_CODE")) cache_for_candidates(variant, *code);
    const Tile fastest = step_from(step_from(variant.tile, variant), variant);
    const std::string name = kernel_name(variant);
    kernels.emplace(name.substr(0, name.rfind('_')),
                    MadeUpKernel{variant, options["bad"] != 0 ? fastest : variant.tile,
                                 tile_candidates(variant).at(1),
                                 options["scale"] * (variant.role() == "forward" ? 1 : 0.3)});
  }
}

double made_up_time(const Launch* launch) {
  static const double noise = options["noise"], stalls = options["stalls"],
                      masked = options["masked"], refused = options["refused"];
  static const auto seed = static_cast<unsigned>(options["seed"]);
  static std::atomic<unsigned> threads;
  thread_local std::mt19937 random(1000 * seed + threads++);
  thread_local int forward_launches = 0;
  const std::string_view name = launch->kernel;
  const auto found = kernels.find(name.substr(0, name.rfind('_')));
  if (found == kernels.end()) return 0.005;
  const MadeUpKernel& kernel = found->second;
  const std::optional<Tile> named =
      parse_tile(*kernel.untuned.tile.space, name.substr(name.rfind('_') + 1));
  if (!named) std::abort();
  const Tile& tile = *named;
  if (refused != 0 && kernel.ms(tile) > kernel.ms(kernel.untuned.tile)) return -1;

  double work = 1;
  if (kernel.untuned.role() == "forward") {
    const auto& args = *static_cast<const templates::attention::Args*>(launch->parameter);
    work = args.rows / 512.0 * (forward_launches++ % 2 == 0 ? 1 : 1 - masked);
  }
  totals.ms += work * kernel.ms(tile);
  totals.built_in_ms += work * kernel.ms(kernel.untuned.tile);
  totals.fastest_ms += work * kernel.fastest_ms;
  totals.other_tiles += tile != kernel.untuned.tile;
  const bool stalled = std::bernoulli_distribution(stalls)(random);
  return work * kernel.ms(tile) * std::exp(noise * std::normal_distribution()(random)) +
         (stalled ? 5 : 0);
}

PairCall core_call(int64_t tokens, int64_t rows) {
  PairCall call("attention", tokens);
  call.tensors.clear();
  for (const char* name : {"q", "k", "v", "out"}) call.add(name, {rows, 4, tokens, 32});
  call.add("bias", {1, 4, tokens, tokens});
  return call;
}

class Job {
 public:
  Job() : driver_(open_driver()), dispatcher_(settings()) {
    const auto tokens = static_cast<int64_t>(options["tokens"]);
    if (options["layers"] == 1) {
      calls_ = {core_call(tokens, 512), core_call(tokens, options["chunked"] != 0 ? 128 : 512)};
    } else if (options["layers"] == 2) {
      calls_.emplace_back("transition", tokens, 128, 512);
    } else {
      for (const char* layer : {"trimul", "trimul", "triangle_attention", "triangle_attention"})
        calls_.emplace_back(layer, tokens);
      calls_.emplace_back("transition", tokens, 128, 512);
    }
    for (PairCall& call : calls_) {
      make_up_times(given_.emplace_back(runtime::given_call(call.get())));
    }
    driver_.milliseconds = made_up_time;
    driver_.capturing = options["capturing"] != 0;
  }

  void run() {
    fmt::print("first_block_over_fastest {}\n", over_fastest());
    const int launches_in_block = driver_.launches.exchange(0);
    const auto threads = static_cast<int>(options["threads"]);
    for (int done = 0; done < options["blocks"]; done += kBlocksAhead) {
      std::vector<Totals> own(threads);
      std::vector<std::jthread> others;
      for (Totals& part : own) {
        others.emplace_back([&] {
          for (int block = 0; block < kBlocksAhead / threads; ++block) run_block(&part);
          part = totals;
        });
      }
      others.clear();
      for (const Totals& part : own) add(part);
      let_device_and_tuner_catch_up();
      if (options["killed"] != 0 && dispatcher_.counters().tiles_improved > 0) std::raise(SIGKILL);
    }
    fmt::print("missed_launches {}\n", options["blocks"] * launches_in_block - driver_.launches);
    report();
  }

 private:
  static DriverState& open_driver() {
    const fs::path library = get_env_path("ATTNJIT_ROCM_PATH") / "lib/libamdhip64.so.6";
    void* state = dlsym(dlopen(library.c_str(), RTLD_NOW), "mock_state");
    return *reinterpret_cast<DriverState* (*)()>(state)();
  }

  // Also on a machine with a quota of one core.
  static runtime::Settings settings() {
    runtime::Settings settings = runtime::Settings::from_environment();
    settings.tunes |= !get_env("ATTNJIT_TUNE");
    return settings;
  }

  void run_block(void* stream) {
    for (const runtime::GivenCall& call : given_)
      recent_->run(dispatcher_, call, Call::kWorkspace, SIZE_MAX, stream);
  }

  // Of a block that no batch can reach.
  double over_fastest() {
    const bool capturing = driver_.capturing.exchange(true);
    totals = {};
    run_block(nullptr);
    driver_.capturing = capturing;
    return totals.ms / totals.fastest_ms;
  }

  void add(const Totals& part) {
    all_.ms += part.ms;
    all_.built_in_ms += part.built_in_ms;
    all_.fastest_ms += part.fastest_ms;
    all_.other_tiles += part.other_tiles;
  }

  // No real time passes on this GPU, so the result must not depend on the machine's speed.
  void let_device_and_tuner_catch_up() {
    ++driver_.synchronizations;
    ++own_synchronizations_;
    const runtime::Tuner* tuner = dispatcher_.tuner();
    if (tuner != nullptr && !eventually([&] { return tuner->is_asleep(); })) std::abort();
  }

  void report() {
    const runtime::Counters counters = dispatcher_.counters();
    const auto print = [](const char* name, auto value) { fmt::print("{} {}\n", name, value); };
    print("job_over_built_in", all_.ms / all_.built_in_ms);
    print("built_in_over_fastest", all_.built_in_ms / all_.fastest_ms);
    print("other_tiles", all_.other_tiles);
    print("events", driver_.events_recorded.load());
    print("waits", driver_.synchronizations - own_synchronizations_);
    print("compiles", counters.jit.compiles);
    print("timed_launches", counters.timed_launches);
    print("tiles_improved", counters.tiles_improved);
    print("kernels_tuning", counters.kernels_tuning);
    print("last_block_over_fastest", over_fastest());
    const long before = allocations_and_locks;
    for (int block = 0; block < kBlocksAhead; ++block) run_block(nullptr);
    print("allocations_and_locks", allocations_and_locks - before);
    print("spoiled_captures", driver_.spoiled_captures.load());
  }

  DriverState& driver_;
  runtime::Dispatcher dispatcher_;
  std::unique_ptr<runtime::RecentCalls> recent_ = std::make_unique<runtime::RecentCalls>();
  std::vector<PairCall> calls_;
  std::vector<runtime::GivenCall> given_;
  Totals all_;
  int own_synchronizations_ = 0;
};

}  // namespace
}  // namespace attnjit::mocks

int main(int argc, char** argv) try {
  for (const std::string word : std::span(argv + 1, argc - 1)) {
    const size_t equals = word.find('=');
    attnjit::mocks::options.at(word.substr(0, equals)) = std::stod(word.substr(equals + 1));
  }
  attnjit::mocks::Job().run();
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
