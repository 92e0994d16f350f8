#include <fmt/ranges.h>

#include <algorithm>
#include <chrono>
#include <mutex>
#include <ranges>

#include "command.hpp"
#include "frame/output.hpp"
#include "job_options.hpp"
#include "prewarm/runtimes.hpp"
#include "prewarm/selection.hpp"
#include "prewarm/sources.hpp"
#include "prewarm/warm.hpp"
#include "runtime/requests.hpp"
#include "support/env.hpp"
#include "support/interrupt.hpp"
#include "support/log.hpp"
#include "templates/source.hpp"

namespace attnjit::cli::prewarm_command {

using templates::Variant;

struct Options {
  JobOptions jobs;
  Words targets, runtimes;
  std::string shard = "0/1";
  int threads = usable_cores();
  bool dry_run = false;
  bool check = false;
  bool for_job = false;
};

// What the options and the files ask for.
struct Work : prewarm::Plan {
  std::vector<const templates::Target*> targets;
  std::vector<jit::RuntimeVersion> runtimes;
  std::vector<Variant> kernels;
  prewarm::Sources sources;

  int64_t requested() const { return std::ssize(kernels) + sources.size(); }
};

struct Runtime {
  std::string version, origin;
};

struct Result {
  std::vector<Runtime> runtimes;
  prewarm::Tally tally;
  std::vector<Variant> missing;  // with --dry-run and --check
  int64_t unknown = 0;           // with --check: those that may be missing
  bool interrupted = false;
  double seconds = 0;
};

jit::Platform platform_of(const templates::Target* target) {
  return jit::platform_of(target->name);
}

std::vector<jit::RuntimeVersion> parse_runtimes(const Options& options) {
  if (!options.runtimes.empty() && !options.check && !options.dry_run) {
    fail(ErrorCode::kInvalidArgument,
         "--runtime goes with --check or --dry-run: a compile takes the version of the toolchain "
         "that it finds");
  }
  std::vector<jit::RuntimeVersion> versions;
  for (const std::string& text : options.runtimes) {
    const jit::RuntimeVersion version = jit::parse_runtime_version(text);
    for (const jit::RuntimeVersion& other : versions) {
      if (other.platform != version.platform || other.name == version.name) continue;
      fail(ErrorCode::kInvalidArgument, "--runtime has both {} and {}; check one at a time",
           other.name, version.name);
    }
    versions.push_back(version);
  }
  return versions;
}

Work plan_work(const Options& options) {
  const prewarm::Shard shard = prewarm::parse_shard(options.shard);
  std::vector<jit::RuntimeVersion> runtimes = parse_runtimes(options);
  Work work{options.jobs.plan(), {}, std::move(runtimes)};
  if (work.lengths.empty() && !work.models.empty()) {
    print_status("no lengths given: taking the kernels that serve any length");
  }
  work.targets = prewarm::choose_targets(options.targets, print_warning);
  if (work.targets.empty() && !options.dry_run) {
    fail(ErrorCode::kInvalidArgument, "found no GPU; name the target, as in --arch gfx942");
  }
  for (const jit::RuntimeVersion& version : work.runtimes) {
    if (std::ranges::count(work.targets, version.platform, platform_of) > 0) continue;
    fail(ErrorCode::kInvalidArgument, "--runtime gives {}, but no target of --arch uses that",
         version.name);
  }
  work.kernels = prewarm::select_kernels(work.targets, work.calls, shard);
  work.sources = {work.source_lines, work.targets, options.targets, shard, print_warning};
  return work;
}

void explain_missing(jit::Jit& jit, const std::vector<Variant>& missing) {
  constexpr size_t kExplained = 3;  // each explanation reads the whole cache
  for (size_t i = 0; i < std::min(missing.size(), kExplained); ++i) {
    try {
      print_error(jit.explain_miss(runtime::resolve(jit, missing[i]).request));
    } catch (const Error& error) {
      return print_error(error.what());
    }
  }
  if (missing.size() > kExplained)
    print_status(fmt::format("and {} more", missing.size() - kExplained));
}

// Shows a progress bar, and clears it for each message.
prewarm::Tally compile(jit::Jit& jit, const std::vector<Variant>& kernels,
                       const prewarm::Sources& sources, int threads) {
  std::mutex mutex;
  Progress progress("compiling", kernels.size() + sources.size());
  const auto say = [&](void (*print)(std::string_view), std::string_view message) {
    const std::lock_guard lock(mutex);
    progress.clear();
    print(message);
  };
  const auto show = [&](int64_t done) {
    const std::lock_guard lock(mutex);
    progress.show(done);
  };
  set_log_sink([&](LogLevel level, std::string_view message) {
    say(level == LogLevel::kWarn ? print_warning : print_status, message);
  });
  const std::shared_ptr<void> restore(nullptr, [](void*) { set_log_sink({}); });
  const prewarm::Listener listener{show, std::bind_front(say, print_warning),
                                   std::bind_front(say, print_error)};
  return prewarm::warm(jit, kernels, sources, threads, listener);
}

// One for each platform of the targets, unless this node has none. What needs it then says so.
std::vector<Runtime> runtimes_of(jit::Jit& jit, const Work& work,
                                 const prewarm::RuntimeOrigins& origins) {
  std::vector<Runtime> runtimes;
  for (const jit::Platform platform : {jit::Platform::kHip, jit::Platform::kCuda}) {
    if (std::ranges::count(work.targets, platform, platform_of) == 0) continue;
    const auto given = std::ranges::find(work.runtimes, platform, &jit::RuntimeVersion::platform);
    if (given != work.runtimes.end()) {
      runtimes.push_back({given->name, "--runtime"});
    } else {
      suppress<Error>(
          [&] { runtimes.push_back({jit.runtime_version(platform), origins.of(platform)}); });
    }
  }
  return runtimes;
}

Result carry_out(const Options& options, const Context& context, const Work& work,
                 const prewarm::RuntimeOrigins& origins) {
  Result result;
  if (work.targets.empty()) return result;
  const bool compiles = !options.dry_run && !options.check;
  // A job falls back on another store where a prewarm would fail.
  const bool strict = compiles && !options.for_job;
  auto jit_options = jit::Options::from_environment(context.cache_dir, strict);
  jit_options.workers = options.threads;
  jit_options.assumed_runtimes = work.runtimes;
  jit::Jit jit(std::move(jit_options));
  if (compiles && jit.cache().directory().empty()) {
    fail(ErrorCode::kStorage, "found no folder to keep kernels in; set ATTNJIT_CACHE_DIR");
  }
  result.runtimes = runtimes_of(jit, work, origins);
  for (const auto& [version, origin] : result.runtimes) {
    if (!context.json) print_line("for nodes with {}, from {}", version, origin);
  }
  if (compiles) {
    const InterruptScope interrupts([&jit] { jit.cancel(); });
    const std::vector<Variant> missing =
        prewarm::find_missing(jit, work.kernels, prewarm::Tiles::kTuned);
    result.tally = compile(jit, missing, work.sources, options.threads);
    result.tally.cached += std::ssize(work.kernels) - std::ssize(missing);
    result.interrupted = jit.cancelled();
  } else {
    result.missing = prewarm::find_missing(
        jit, work.kernels, options.check ? prewarm::Tiles::kAny : prewarm::Tiles::kTuned);
    result.tally.cached = std::ssize(work.kernels) - std::ssize(result.missing);
    for (const jit::Platform platform : {jit::Platform::kHip, jit::Platform::kCuda}) {
      const auto is_its = [&](const Variant& kernel) {
        return platform_of(kernel.target) == platform;
      };
      if (std::ranges::none_of(result.missing, is_its)) continue;
      const auto why = prewarm::why_unknown(jit, platform);
      if (why) (options.check ? print_error : print_warning)(*why);
      if (why && options.check)
        result.unknown += static_cast<int64_t>(std::erase_if(result.missing, is_its));
    }
    if (options.check) explain_missing(jit, result.missing);
    result.tally.cached += work.sources.count_cached(jit, options.check ? print_error : nullptr);
  }
  return result;
}

void report_json(const Options& options, const Work& work, const Result& result) {
  const prewarm::Tally& tally = result.tally;
  Json runtimes = Json::array();
  for (const auto& [version, origin] : result.runtimes) {
    runtimes.push_back(Json::object({{"runtime", version}, {"from", origin}}));
  }
  Json report = Json::object({{"requested", work.requested()},
                              {"compiled", tally.compiled},
                              {"cached", tally.cached},
                              {"failed", tally.failed},
                              {"missing", work.requested() - tally.cached - tally.compiled},
                              {"seconds", result.seconds},
                              {"targets", prewarm::names_of(work.targets)},
                              {"runtimes", runtimes},
                              {"lengths", work.lengths},
                              {"broken", work.failures},
                              {"jobs", nullptr}});
  if (options.check) report["unknown"] = result.unknown;
  if (options.dry_run) {
    const prewarm::Estimate estimate = prewarm::estimate(result.missing, options.threads);
    report["estimated_seconds"] = estimate.seconds;
    report["estimated_bytes"] = estimate.bytes;
    Json kernels = Json::array();
    for (const Variant& kernel : work.kernels) {
      kernels.push_back(Json::object({{"kernel", templates::kernel_name(kernel)},
                                      {"target", kernel.target->name},
                                      {"generic", kernel.generic()}}));
    }
    report["kernels"] = kernels;
  }
  // The jobs may be too many to hold as JSON, so they are written in the place of that null.
  constexpr std::string_view kPlace = "\"jobs\": null";
  const std::string text =
      report.dump(2, ' ', /*ensure_ascii=*/true, Json::error_handler_t::replace);
  const size_t place = text.find(kPlace);
  write_result(text.substr(0, place) + "\"jobs\": ");
  prewarm::format_jobs(work, write_result);
  write_result(text.substr(place + kPlace.size()) + '\n');
}

void print_jobs(const Work& work) {
  constexpr int64_t kShown = 50;
  const bool pads = !work.buckets.lengths.empty();
  Table table(pads ? Words{"job", "tokens", "padded", "file"} : Words{"job", "tokens", "file"});
  for (const jobs::CountedJob& job : work.jobs | std::views::take(kShown)) {
    Words row = {job.name, std::to_string(job.count.tokens), *job.file};
    if (pads) row.insert(row.end() - 1, fmt::to_string(fmt::join(work.lengths_of(job), " or ")));
    if (!job.count.notes.exact) row.emplace_back("(may not be exact)");
    table.add(std::move(row));
  }
  table.print();
  if (const int64_t count = std::ssize(work.jobs); count > kShown && !work.lengths.empty()) {
    print_line("and {} more: {} jobs, with {} from {} to {}. --json lists them all", count - kShown,
               count, count_of(work.lengths.size(), "length"), *work.lengths.begin(),
               *work.lengths.rbegin());
  }
  print_text("");
}

void report_text(const Options& options, const Work& work, const Result& result) {
  if (work.targets.empty()) {
    return print_line("{}; found no GPU, so pass --arch to count the kernels",
                      count_of(work.lengths.size(), "length"));
  }
  const prewarm::Tally& tally = result.tally;
  const int64_t missing = work.requested() - tally.cached - result.unknown;
  std::string outcome;
  if (options.check) {
    Words parts;
    if (missing > 0 || result.unknown == 0) parts.push_back(fmt::format("{} missing", missing));
    if (result.unknown > 0) parts.push_back(fmt::format("{} unknown", result.unknown));
    outcome = fmt::to_string(fmt::join(parts, ", "));
  } else if (options.dry_run) {
    outcome = fmt::format("{} to compile", missing);
    const prewarm::Estimate estimate = prewarm::estimate(result.missing, options.threads);
    if (!result.missing.empty()) {
      outcome += fmt::format(", in roughly {} and {}", format_seconds(estimate.seconds),
                             format_bytes(estimate.bytes));
    }
  } else {
    outcome = fmt::format("{} compiled, {} failed, in {}", tally.compiled, tally.failed,
                          format_seconds(result.seconds));
  }
  print_line("{} for {}: {} cached, {}", count_of(work.requested(), "kernel"),
             fmt::join(prewarm::names_of(work.targets), ", "), tally.cached, outcome);
}

int run(const Options& options, const Context& context) {
  const auto start = std::chrono::steady_clock::now();
  const prewarm::RuntimeOrigins origins;
  const Work work = plan_work(options);
  if (!context.json && !work.jobs.empty()) print_jobs(work);
  Result result = carry_out(options, context, work, origins);
  result.seconds = std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  (context.json ? report_json : report_text)(options, work, result);
  if (result.interrupted) print_status("interrupted; run the same command again to go on");
  exit_if_interrupted();
  if (!work.failures.empty()) {
    print_error(
        fmt::format("left out {}, named above", count_of(work.failures.size(), "broken job")));
    return kExitUsage;
  }
  const bool failed =
      result.tally.failed > 0 || (options.check && result.tally.cached < work.requested());
  return failed ? kExitFailed : kExitDone;
}

void define(CLI::App& command) {
  Options& options = define_action(
      command, run,
      {
          "attnjit prewarm query.json --arch gfx942",
          "attnjit prewarm jobs/ --preset boltz --dry-run",
          "attnjit prewarm --lengths 76,256..1024:64 --heads 4 --head-dim 32 --arch MI300X,h100",
          "attnjit prewarm jobs/ --arch gfx942 --shard $SLURM_ARRAY_TASK_ID/8",
      });
  options.jobs.define(command);
  add_list(command, "--arch", "TARGET", options.targets,
           "Such as gfx942,sm_90 or MI300X (default: the GPUs present)");
  add_value(command, "-j,--jobs", "N", options.threads,
            "Compiles at once (default: one for each core)")
      ->check(CLI::Range(1, 1024));
  add_value(command, "--shard", "I/N", options.shard,
            "Do one of N equal parts; count I from 0 or from 1");
  command.add_flag("--dry-run", options.dry_run,
                   "Print token counts and an estimate; compile nothing");
  command.add_flag("--check", options.check, "Compile nothing; exit with 1 if a kernel is missing");
  add_list(command, "--runtime", "VERSION", options.runtimes,
           "With --check or --dry-run: the nodes' HIP or NVRTC version, such as 7.2.53211");
  command.add_flag("--for-job", options.for_job)->group("");  // hidden: `run` passes it
}

const Registration kRegistration("prewarm", "Compile the kernels that jobs will need", define);

}  // namespace attnjit::cli::prewarm_command
