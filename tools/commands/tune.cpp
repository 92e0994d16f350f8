#include <algorithm>
#include <cstdio>

#include "device_options.hpp"
#include "frame/output.hpp"
#include "gpu/tuner.hpp"
#include "runtime/requests.hpp"
#include "support/error.hpp"

namespace attnjit::cli::tune_command {

const Words kUsualCalls = {"triangle", "triangle-attention", "trimul", "transition"};

struct Options {
  DeviceOptions device;
  CallOptions calls{.calls = kUsualCalls, .lengths = {"384", "737"}};
  std::vector<std::string> tiles, kernels;
  bool dry_run = false;
};

void print_table(const runtime::Tuning& tuning, bool stored) {
  Table table({"tile", "ms", "speed-up", "registers", "scratch", ""});
  for (const runtime::Timing& timing : tuning.timings) {
    if (!timing.ms) {
      table.add(
          {to_string(timing.tile), "", "", "", "", timing.note.substr(0, timing.note.find('\n'))});
      continue;
    }
    table.add({to_string(timing.tile), fmt::format("{:.4f}", *timing.ms),
               fmt::format("{:.3f}", tuning.timings.front().ms.value_or(0) / *timing.ms),
               std::to_string(timing.info.vgprs), std::to_string(timing.info.scratch_bytes),
               &timing != &tuning.timings[tuning.best] ? ""
               : stored                                ? "best, stored"
                                                       : "best"});
  }
  table.print();
  std::fflush(stdout);
}

Json timing_json(const runtime::Timing& timing) {
  if (!timing.ms) return {{"tile", to_string(timing.tile)}, {"error", timing.note}};
  return {{"tile", to_string(timing.tile)},
          {"milliseconds", *timing.ms},
          {"vgprs", timing.info.vgprs},
          {"scratch_bytes", timing.info.scratch_bytes}};
}

// Of the usual calls, a pair layer is left out if the options ask for what it does not have.
std::vector<harness::ModelCall> calls_to_tune(CallOptions options) {
  if (options.calls != kUsualCalls) return options.select();
  options.calls = {kUsualCalls.front()};
  std::vector<harness::ModelCall> calls = options.select();
  for (const std::string& layer : std::span(kUsualCalls).subspan(1)) {
    options.calls = {layer};
    suppress<Error>([&] { std::ranges::copy(options.select(), std::back_inserter(calls)); });
  }
  return calls;
}

int run(const Options& options, const Context& context) {
  gpu::Tuner::Options asked{
      .tiles = options.tiles, .roles = options.kernels, .milliseconds = options.calls.milliseconds};
  for (std::string& role : asked.roles) std::ranges::replace(role, '-', '_');
  const std::vector<harness::ModelCall> calls = calls_to_tune(options.calls);
  const runtime::Device& device = options.device.open();
  jit::Jit jit(options.device.jit_options(context, /*strict=*/!options.dry_run));
  gpu::Kernels kernels(jit, gpu::Tiles::kAsGiven);
  std::vector<harness::Case> cases;
  std::vector<int> lengths;
  for (const auto& call : calls) {
    harness::Case c = selftest::case_of(call);
    if (const std::string reason = refusal(device, c); !reason.empty()) {
      print_warning(fmt::format("{} at {} {}", c.name, call.tokens, reason));
      continue;
    }
    cases.push_back(std::move(c));
    lengths.push_back(call.tokens);
  }
  const gpu::Tuner tuner(asked, device.target(), cases);
  options.device.compile(kernels, tuner.variants());

  gpu::DeviceExecutor executor(device, kernels);
  if (!context.json) print_text(describe(device));
  Json results = Json::array();
  bool wrong = false;
  for (size_t i = 0; i < cases.size(); ++i) {
    const harness::Case& c = cases[i];
    for (const runtime::Tuning& tuning : tuner.tune(executor, c)) {
      const templates::Tile best = tuning.timings[tuning.best].tile;
      if (!options.dry_run) runtime::store_tuned_tile(jit, tuning.variant, best);
      wrong |= std::ranges::any_of(tuning.timings, &runtime::Timing::wrong);
      Json items = Json::array();
      std::ranges::transform(tuning.timings, std::back_inserter(items), timing_json);
      const std::string role = role_of(tuning.variant.role());
      results.push_back({{"call", c.name},
                         {"tokens", lengths[i]},
                         {"kernel", role},
                         {"best", to_string(best)},
                         {"stored", !options.dry_run},
                         {"candidates", items}});
      if (context.json) continue;
      print_text("");
      print_line("{} at {}, {} kernel: {}", c.name, lengths[i], role, c.description);
      print_table(tuning, !options.dry_run);
    }
  }
  if (context.json) print_json({{"device", to_json(device)}, {"results", results}});
  if (results.empty()) fail(ErrorCode::kDevice, "no kernel of these calls could be tuned");
  return wrong ? kExitFailed : kExitDone;
}

Words kernel_roles() {
  Words roles;
  for (const templates::Operation* operation : templates::operations()) {
    for (const templates::KernelSpec& kernel : operation->kernels)
      roles.push_back(role_of(kernel.name));
  }
  return roles;
}

const Registration kRegistration(
    "tune", "Time tile shapes on this GPU and store the fastest in the cache",
    [](CLI::App& command) {
      Options& o =
          define_action(command, run,
                        {"attnjit tune --lengths 590,737",
                         "attnjit tune --calls diffusion,single --lengths 590 --dtype fp32"});
      o.calls.define(command);
      add_list(command, "--tiles", "LIST", o.tiles,
               "Tiles to try, in place of the usual candidates");
      add_list(command, "--kernels", "NAME", o.kernels, "Tune only these kernels of each call")
          ->check(CLI::IsMember(kernel_roles()));
      command.add_flag("--dry-run", o.dry_run, "Time the tiles and store no winner");
      o.device.define(command);
    });

}  // namespace attnjit::cli::tune_command
