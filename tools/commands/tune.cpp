#include <algorithm>
#include <condition_variable>
#include <cstdio>
#include <mutex>
#include <set>
#include <thread>

#include "device_options.hpp"
#include "frame/output.hpp"
#include "gpu/tuner.hpp"
#include "presets/preset.hpp"
#include "support/error.hpp"
#include "templates/gemm/variants.hpp"

namespace attnjit::cli::tune_command {

using Clock = std::chrono::steady_clock;

const Words kUsualCalls = {"triangle", "triangle-attention", "trimul", "transition"};

constexpr double kPresetSeconds = 120, kPresetMilliseconds = 20;

// The rest of the time is for a step that is under way, which cannot be cut short.
constexpr double kShareOfTimeToWork = 0.9;

struct Options {
  DeviceOptions device;
  CallOptions calls{.calls = kUsualCalls, .lengths = {"384", "737"}};
  std::vector<std::string> tiles, first_tiles, kernels;
  std::string preset;
  std::optional<double> seconds;
  bool dry_run = false;
  const CLI::App* command = nullptr;

  bool has(const char* option) const { return command->count(option) != 0; }
};

struct Work {
  std::vector<harness::Case> cases;
  std::vector<int> lengths;
};

std::string remark_on(const gpu::Timing& timing, const gpu::Tuning& tuning) {
  if (timing.tile != tuning.search.best) return timing.note.substr(0, timing.note.find('\n'));
  return tuning.stored ? "best, stored" : "best";
}

void print_table(const gpu::Tuning& tuning) {
  Table table({"tile", "ms", "speed-up", "registers", "scratch", ""});
  for (const gpu::Timing& timing : tuning.timings) {
    if (!timing.ms) {
      table.add({to_string(timing.tile), "", "", "", "", remark_on(timing, tuning)});
      continue;
    }
    table.add({to_string(timing.tile), fmt::format("{:.4f}", *timing.ms),
               fmt::format("{:.3f}", tuning.timings.front().ms.value_or(0) / *timing.ms),
               std::to_string(timing.info.vgprs), std::to_string(timing.info.scratch_bytes),
               remark_on(timing, tuning)});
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

// As the model runs by default, unless the options say otherwise.
std::vector<harness::ModelCall> calls_of_preset(const Options& options) {
  presets::Preset preset = presets::load(options.preset);
  preset.dtypes.resize(1);
  preset.precisions.resize(1);
  const CallOptions& given = options.calls;
  if (options.has("--dtype")) preset.dtypes = {templates::parse_dtype(given.dtype)};
  if (options.has("--precision")) preset.precisions = {templates::parse_precision(given.precision)};
  const bool has_own_lengths = !options.has("--lengths") && !preset.lengths.empty();
  const std::vector<int> lengths = has_own_lengths ? preset.lengths : given.token_counts();

  std::vector<harness::ModelCall> calls;
  for (const presets::Call& listed : std::exchange(preset.calls, {})) {
    preset.calls = {listed};
    for (const int tokens : lengths) {
      const auto signatures = presets::signatures(preset, {.backward = given.backward}, tokens);
      if (signatures.empty()) continue;
      const templates::Signature& signature = signatures.front();
      if (listed.unfused && templates::Variant{.signature = signature}.generic()) continue;
      const presets::Timed& timed = listed.timed;
      const bool is_named = !timed.name.empty();
      calls.push_back({.name = is_named ? timed.name : std::string(signature.operation->name),
                       .signature = signature,
                       .tokens = tokens,
                       .samples = timed.samples.at(tokens),
                       .rows = is_named ? timed.rows.at(tokens) : tokens,
                       .mask = given.mask,
                       .shares_mask = timed.shares_mask,
                       .backward = given.backward});
    }
  }
  // The time may run out, and a preset lists its trunk first.
  std::ranges::stable_sort(calls, std::greater(), &harness::ModelCall::tokens);
  return calls;
}

Work find_work(std::span<const harness::ModelCall> calls, const runtime::Device& device,
               bool is_preset) {
  Work work;
  for (const harness::ModelCall& call : calls) {
    std::string reason;
    try {
      harness::Case c = planned_for(device, selftest::case_of(call));
      reason = refusal(device, c);
      if (reason.empty()) {
        work.cases.push_back(std::move(c));
        work.lengths.push_back(call.tokens);
      }
    } catch (const Error& error) {
      if (!is_preset || error.code() == ErrorCode::kDevice) throw;
      reason = fmt::format("is left to jobs: {}", error.what());
    }
    if (!reason.empty()) print_warning(fmt::format("{} at {} {}", call.name, call.tokens, reason));
  }
  return work;
}

// Until the thread that it gives is destroyed.
std::jthread cancel_at(Clock::time_point deadline, jit::Jit& jit) {
  if (Clock::now() >= deadline) jit.cancel();
  return std::jthread([deadline, &jit](const std::stop_token& stop) {
    std::mutex mutex;
    std::unique_lock lock(mutex);
    const auto is_stopped = [&] { return stop.stop_requested(); };
    if (!std::condition_variable_any().wait_until(lock, stop, deadline, is_stopped)) jit.cancel();
  });
}

gpu::Tuner::Options tuner_options(const Options& options) {
  const bool is_preset = options.has("--preset");
  gpu::Tuner::Options asked{.tiles = options.tiles,
                            .first_tiles = options.first_tiles,
                            .roles = options.kernels,
                            .milliseconds = is_preset && !options.has("--milliseconds")
                                                ? kPresetMilliseconds
                                                : options.calls.milliseconds,
                            .resumes = is_preset,
                            .checks_losers = !is_preset,
                            .stores = !options.dry_run,
                            .compile = std::bind_front(&DeviceOptions::compile, &options.device)};
  for (std::string& role : asked.roles) std::ranges::replace(role, '-', '_');
  return asked;
}

int run(const Options& options, const Context& context) {
  const Clock::time_point start = Clock::now();
  const bool is_preset = options.has("--preset");
  const std::vector<harness::ModelCall> calls =
      is_preset ? calls_of_preset(options) : options.calls.select(kUsualCalls);
  const runtime::Device& device = options.device.open();
  jit::Jit jit(options.device.jit_options(context, /*strict=*/!options.dry_run));
  const Work work = find_work(calls, device, is_preset);
  gpu::Tuner tuner(tuner_options(options), jit, device, work.cases);
  std::jthread alarm;
  if (options.seconds || is_preset) {
    const std::chrono::duration<double> time(kShareOfTimeToWork *
                                             options.seconds.value_or(kPresetSeconds));
    alarm = cancel_at(start + std::chrono::duration_cast<Clock::duration>(time), jit);
  }

  if (!context.json) print_text(describe(device));
  Json results = Json::array();
  bool wrong = false;
  for (size_t i = 0; i < work.cases.size(); ++i) {
    const harness::Case& c = work.cases[i];
    for (const gpu::Tuning& tuning : tuner.tune(c)) {
      wrong |= std::ranges::any_of(tuning.timings, &gpu::Timing::wrong);
      Json items = Json::array();
      std::ranges::transform(tuning.timings, std::back_inserter(items), timing_json);
      const std::string role = role_of(tuning.variant.role());
      results.push_back({{"call", c.name},
                         {"tokens", work.lengths[i]},
                         {"kernel", role},
                         {"best", to_string(tuning.search.best)},
                         {"stored", tuning.stored},
                         {"finished", tuning.search.finished},
                         {"candidates", items}});
      const std::string title = fmt::format("{} at {}, {} kernel", c.name, work.lengths[i], role);
      if (tuning.too_noisy) print_warning(title + ": the times are too noisy; is the GPU in use?");
      if (context.json) continue;
      print_text("");
      print_line("{}: {}", title, c.description);
      print_table(tuning);
    }
  }
  const auto [open, finished] = tuner.open_and_finished();
  const std::chrono::duration<double> took = Clock::now() - start;
  if (context.json) {
    print_json({{"device", to_json(device)},
                {"results", results},
                {"finished", finished},
                {"open", open},
                {"seconds", took.count()}});
  }
  if (results.empty() && finished == 0 && !jit.cancelled())
    fail(ErrorCode::kDevice, "no kernel of these calls could be tuned");
  const bool goes_on = open != 0 && is_preset && !options.dry_run;
  print_status(fmt::format("finished {} of {} in {}{}", finished,
                           count_of(open + finished, "kernel"), format_seconds(took.count()),
                           goes_on ? "; jobs, or the same command, go on from here" : ""));
  return wrong ? kExitFailed : kExitDone;
}

Words kernel_roles() {
  std::set<std::string> roles;
  const auto add = [&](const templates::Operation* operation) {
    for (const templates::KernelSpec& kernel : operation->kernels)
      roles.insert(role_of(kernel.name));
  };
  std::ranges::for_each(templates::operations(), add);
  add(&templates::gemm::kProducts);  // which the others' plans launch
  return {roles.begin(), roles.end()};
}

void define(CLI::App& command) {
  Options& o = define_action(command, run,
                             {"attnjit tune --preset boltz --lengths 590",
                              "attnjit tune --calls diffusion,single --lengths 590 --dtype fp32"});
  o.command = &command;
  o.calls.define(command);
  add_value(command, "--preset", "NAME", o.preset,
            "A model's calls, in its own dtype, going on where tuning last stopped")
      ->check(suggest(presets::builtin_names()))
      ->excludes("--calls", "--rows", "--heads", "--head-dim");
  add_value(command, "--seconds", "S", o.seconds, "A time limit (default: 120 with a preset)")
      ->check(CLI::Range(0.0, 1e6));
  add_list(command, "--tiles", "LIST", o.tiles, "Tiles to try, in place of the usual candidates");
  add_list(command, "--start-from", "LIST", o.first_tiles,
           "Tiles to store and to begin with, in place of the built-in ones");
  add_list(command, "--kernels", "NAME", o.kernels, "Tune only these kernels of each call")
      ->check(CLI::IsMember(kernel_roles()));
  command.add_flag("--dry-run", o.dry_run, "Time the tiles and store no winner");
  o.device.define(command);
}

const Registration kRegistration("tune",
                                 "Time tile shapes on this GPU and store the fastest in the cache",
                                 define);

}  // namespace attnjit::cli::tune_command
