#include <algorithm>
#include <cstdio>
#include <optional>

#include "frame/output.hpp"
#include "runtime/requests.hpp"
#include "selftest_device.hpp"
#include "support/error.hpp"

namespace attnjit::cli::tune_command {

using selftest::Pass;
using templates::Kernel;
using templates::Tile;
using templates::Variant;

// A tile must beat the built-in one by this factor, so that noise replaces nothing.
constexpr double kMargin = 1.02;

struct Options {
  DeviceOptions device;
  CallOptions calls;
  std::vector<std::string> tiles, kernels;
  bool dry_run = false;
};

bool is_tuned(const Options& options, const templates::Plan& plan, const Variant& variant) {
  if (!options.kernels.empty()) return std::ranges::count(options.kernels, role_of(variant)) > 0;
  // Behind the forward kernel, the online one has nothing to do.
  if (variant.kernel == Kernel::kForwardOnline &&
      std::ranges::count(plan.variants(), Kernel::kForward, &Variant::kernel) > 0) {
    return false;
  }
  return tile_candidates(variant).size() > 1;
}

// The variant with each tile to try, its own first.
std::vector<Variant> candidates_for(const Options& options, const Variant& variant) {
  std::vector<Tile> tiles;
  std::ranges::transform(options.tiles, std::back_inserter(tiles), templates::parse_tile);
  if (tiles.empty()) tiles = tile_candidates(variant);
  std::vector<Variant> candidates{variant};
  for (const Tile& tile : tiles) {
    Variant candidate = variant;
    candidate.tile = tile;
    if (std::ranges::count(candidates, candidate) == 0) candidates.push_back(candidate);
  }
  return candidates;
}

struct Timing {
  Tile tile;
  std::optional<double> ms;  // none if the tile does not fit, compile or give the right result
  jit::KernelInfo info;
  std::string note;
};

class Tuner {
 public:
  Tuner(const Options& options, const Context& context)
      : options_(options),
        json_(context.json),
        device_(options.device.open()),
        jit_(options.device.jit_options(context, /*strict=*/!options.dry_run)),
        kernels_(jit_, Tiles::kAsGiven),
        executor_(device_, kernels_) {}

  int run(const std::vector<CallOptions::Call>& calls) {
    compile(calls);
    if (!json_) print_text(describe(device_));
    for (const auto& call : calls) {
      if (const std::string refusal = executor_.refusal(call.test_case); !refusal.empty()) {
        print_warning(fmt::format("{} at {} {}", call.test_case.name, call.tokens, refusal));
        continue;
      }
      selftest::Trial trial(executor_, call.test_case, /*guards=*/true);
      for (const Pass pass : passes_of(call.test_case)) tune_pass(call, trial, pass);
    }
    if (json_) print_json(Json::object({{"device", to_json(device_)}, {"results", results_}}));
    if (tuned_ == 0) fail(ErrorCode::kDevice, "no kernel of these calls could be tuned");
    return wrong_results_ == 0 ? kExitDone : kExitFailed;
  }

 private:
  void compile(const std::vector<CallOptions::Call>& calls) {
    std::vector<Variant> variants;
    for (const auto& call : calls) {
      for (const Pass pass : passes_of(call.test_case)) {
        const templates::Plan plan = dry_plan(device_.target(), call.test_case, pass);
        for (const Variant& variant : plan.variants()) {
          variants.push_back(variant);
          if (!is_tuned(options_, plan, variant)) continue;
          std::ranges::copy_if(candidates_for(options_, variant), std::back_inserter(variants),
                               templates::tile_fits);
        }
      }
    }
    kernels_.compile(variants, options_.device.jobs);
  }

  void tune_pass(const CallOptions::Call& call, selftest::Trial& trial, Pass pass) {
    const templates::Plan& plan = trial.plan(pass);
    for (size_t slot = 0; slot <= plan.variant_count; ++slot) {
      const bool last = slot == plan.variant_count;
      if (!last && !is_tuned(options_, plan, plan.variants()[slot])) continue;
      // The built-in tiles set the bits to match, and leave sound outputs for the next pass.
      selftest::Result result;
      trial.check(pass, plan.variants(), result);
      if (!result.passed()) {
        fail(ErrorCode::kDevice, "{} at {} is wrong before any tuning: {}; run attnjit selftest",
             call.test_case.name, call.tokens, result.failures.front());
      }
      if (last) return;
      std::vector<Timing> timings;
      for (const Variant& candidate : candidates_for(options_, plan.variants()[slot])) {
        timings.push_back(measure(trial, pass, slot, candidate));
      }
      conclude(call, plan.variants()[slot], timings);
    }
  }

  Timing measure(selftest::Trial& trial, Pass pass, size_t slot, const Variant& candidate) {
    Timing timing{.tile = candidate.tile, .note = "does not fit"};
    if (!tile_fits(candidate)) return timing;
    try {
      timing.info = kernels_.info(candidate);
    } catch (const Error& error) {
      timing.note = error.what();
      return timing;
    }
    const std::span<const Variant> planned = trial.plan(pass).variants();
    std::vector<Variant> variants(planned.begin(), planned.end());
    variants[slot] = candidate;
    selftest::Result result;
    trial.check(pass, variants, result);
    if (!result.passed()) {
      ++wrong_results_;
      timing.note = "WRONG: " + result.failures.back();
      return timing;
    }
    timing.note.clear();
    timing.ms =
        executor_.time([&] { trial.launch(pass, {&candidate, 1}); }, options_.calls.milliseconds);
    return timing;
  }

  void conclude(const CallOptions::Call& call, const Variant& variant,
                const std::vector<Timing>& timings) {
    const Timing& built_in = timings.front();
    if (!built_in.ms) return;
    const Timing* best = &built_in;
    for (const Timing& timing : timings) {
      if (timing.ms && *timing.ms < *best->ms && *timing.ms * kMargin < *built_in.ms)
        best = &timing;
    }
    if (!options_.dry_run) runtime::store_tuned_tile(jit_, variant, best->tile);
    ++tuned_;

    Table table({"tile", "ms", "speed-up", "registers", "scratch", ""});
    Json items = Json::array();
    for (const Timing& timing : timings) {
      const std::string tile = to_string(timing.tile);
      if (!timing.ms) {
        table.add({tile, "", "", "", "", timing.note.substr(0, timing.note.find('\n'))});
        items.push_back(Json::object({{"tile", tile}, {"error", timing.note}}));
        continue;
      }
      table.add({tile, fmt::format("{:.4f}", *timing.ms),
                 fmt::format("{:.3f}", *built_in.ms / *timing.ms),
                 std::to_string(timing.info.vgprs), std::to_string(timing.info.scratch_bytes),
                 &timing != best    ? ""
                 : options_.dry_run ? "best"
                                    : "best, stored"});
      items.push_back(Json::object({{"tile", tile},
                                    {"milliseconds", *timing.ms},
                                    {"vgprs", timing.info.vgprs},
                                    {"scratch_bytes", timing.info.scratch_bytes}}));
    }
    results_.push_back(Json::object({{"call", call.test_case.name},
                                     {"tokens", call.tokens},
                                     {"kernel", role_of(variant)},
                                     {"best", to_string(best->tile)},
                                     {"stored", !options_.dry_run},
                                     {"candidates", items}}));
    if (json_) return;
    print_text("");
    print_line("{} at {}, {} kernel: {}", call.test_case.name, call.tokens, role_of(variant),
               describe(call.test_case));
    table.print();
    std::fflush(stdout);
  }

  const Options& options_;
  bool json_;
  const runtime::Device& device_;
  jit::Jit jit_;
  Kernels kernels_;
  DeviceExecutor executor_;
  int tuned_ = 0, wrong_results_ = 0;
  Json results_ = Json::array();
};

int run(const Options& options, const Context& context) {
  for (const std::string& tile : options.tiles) templates::parse_tile(tile);
  const std::vector<CallOptions::Call> calls = options.calls.select();
  return Tuner(options, context).run(calls);
}

const Registration kRegistration(
    "tune", "Time tile shapes on this GPU and store the fastest in the cache",
    [](CLI::App& command) {
      Options& o =
          define_action(command, run,
                        {"attnjit tune --lengths 590,737",
                         "attnjit tune --calls diffusion,single --lengths 590 --dtype fp32"});
      o.calls.define(command, "triangle", "384,737");
      command.add_option("--tiles", o.tiles, "Tiles to try, in place of the usual candidates")
          ->option_text("LIST")
          ->delimiter(',');
      command.add_option("--kernels", o.kernels, "Tune only these kernels of each call")
          ->option_text("NAME")
          ->delimiter(',')
          ->check(CLI::IsMember(kernel_roles()));
      command.add_flag("--dry-run", o.dry_run, "Time the tiles and store no winner");
      o.device.define(command);
    });

}  // namespace attnjit::cli::tune_command
