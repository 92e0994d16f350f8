#include <algorithm>
#include <cstdio>

#include "device_options.hpp"
#include "frame/output.hpp"
#include "gpu/tuner.hpp"
#include "runtime/requests.hpp"

namespace attnjit::cli::tune_command {

struct Options {
  DeviceOptions device;
  CallOptions calls{.calls = {"triangle"}, .lengths = {"384", "737"}};
  std::vector<std::string> tiles, kernels;
  bool dry_run = false;
};

void print_table(const gpu::Tuning& tuning, bool stored) {
  Table table({"tile", "ms", "speed-up", "registers", "scratch", ""});
  for (const gpu::Timing& timing : tuning.timings) {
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

Json timing_json(const gpu::Timing& timing) {
  if (!timing.ms) return {{"tile", to_string(timing.tile)}, {"error", timing.note}};
  return {{"tile", to_string(timing.tile)},
          {"milliseconds", *timing.ms},
          {"vgprs", timing.info.vgprs},
          {"scratch_bytes", timing.info.scratch_bytes}};
}

int run(const Options& options, const Context& context) {
  gpu::Tuner tuner{.roles = options.kernels, .milliseconds = options.calls.milliseconds};
  std::ranges::transform(options.tiles, std::back_inserter(tuner.tiles), templates::parse_tile);
  for (std::string& role : tuner.roles) std::ranges::replace(role, '-', '_');
  const std::vector<harness::ModelCall> calls = options.calls.select();
  const runtime::Device& device = options.device.open();
  jit::Jit jit(options.device.jit_options(context, /*strict=*/!options.dry_run));
  gpu::Kernels kernels(jit, gpu::Tiles::kAsGiven);
  std::vector<templates::Variant> variants;
  for (const auto& call : calls) {
    std::ranges::copy(tuner.variants(device.target(), selftest::case_of(call)),
                      std::back_inserter(variants));
  }
  options.device.compile(kernels, variants);

  gpu::DeviceExecutor executor(device, kernels);
  if (!context.json) print_text(describe(device));
  Json results = Json::array();
  bool wrong = false;
  for (const auto& call : calls) {
    const harness::Case c = selftest::case_of(call);
    if (const std::string reason = refusal(device, c); !reason.empty()) {
      print_warning(fmt::format("{} at {} {}", c.name, call.tokens, reason));
      continue;
    }
    for (const gpu::Tuning& tuning : tuner.tune(executor, c)) {
      const templates::Tile best = tuning.timings[tuning.best].tile;
      if (!options.dry_run) runtime::store_tuned_tile(jit, tuning.variant, best);
      wrong |= std::ranges::any_of(tuning.timings, &gpu::Timing::wrong);
      Json items = Json::array();
      std::ranges::transform(tuning.timings, std::back_inserter(items), timing_json);
      const std::string role = role_of(tuning.variant.role());
      results.push_back({{"call", c.name},
                         {"tokens", call.tokens},
                         {"kernel", role},
                         {"best", to_string(best)},
                         {"stored", !options.dry_run},
                         {"candidates", items}});
      if (context.json) continue;
      print_text("");
      print_line("{} at {}, {} kernel: {}", c.name, call.tokens, role, c.description);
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
    std::ranges::transform(operation->kernels, std::back_inserter(roles), role_of);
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
