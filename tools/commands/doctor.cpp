#include <algorithm>

#include "command.hpp"
#include "frame/output.hpp"
#include "jit/worker_pool.hpp"
#include "jobs/lengths.hpp"
#include "model_options.hpp"
#include "prewarm/selection.hpp"
#include "runtime/dispatcher.hpp"
#include "support/env.hpp"

namespace attnjit::cli::doctor_command {

using jit::Platform;
using templates::Target;

// Each explanation reads the whole cache.
constexpr size_t kExplainedMisses = 3;

struct Options {
  Words targets, lengths;
  ModelOptions model;
};

// The findings, as a table for people and as JSON.
struct Report {
  Table table;
  Json json = Json::object({{"version", ATTNJIT_VERSION}});
  Words problems;

  void row(std::string name, std::string value) { table.add({std::move(name), std::move(value)}); }
};

Json json_or_null(const std::string& text) { return text.empty() ? Json() : Json(text); }

// Compiles past the cache, which could hide a broken compiler. Gives the error, if any.
std::string try_compiler(const jit::Toolchain& toolchain, const jit::Options& options) {
  const std::atomic<bool> cancelled = false;
  std::atomic<uint64_t> started = 0;
  jit::WorkerPool pool(
      {jit::default_worker(), toolchain, 1, options.timeout, &cancelled, &started});
  const jit::Reply reply = pool.run(jit::encode_compile_order(
      {.target = toolchain.platform == Platform::kHip ? "gfx90a" : "sm_80",
       .source = "extern \"C\" __global__ void probe(int* x) { x[threadIdx.x] = 1; }"}));
  if (reply.error.empty()) return "";
  return fmt::format("{} cannot compile: {}{}{}", toolchain.compiler.string(), reply.error,
                     reply.log.empty() ? "" : ": ", reply.log.substr(0, reply.log.find('\n')));
}

Json check_toolchain(Platform platform, jit::Jit& jit, const jit::Options& options,
                     Report& report) {
  const bool hip = platform == Platform::kHip;
  const jit::Toolchain& toolchain = jit.toolchain(platform);
  const bool found = !toolchain.runtime.empty() || !toolchain.compiler.empty();
  std::string version, fault;
  try {
    if (found) version = jit.runtime_version(platform);
    if (!toolchain.compiler.empty()) fault = try_compiler(toolchain, options);
  } catch (const Error& error) {
    fault = error.what();
  }
  // Most nodes lack one vendor's toolchain. That is a fault only if the user named it.
  if (!found && get_env(hip ? "ATTNJIT_ROCM_PATH" : "ATTNJIT_CUDA_PATH")) fault = toolchain.problem;
  if (!fault.empty()) report.problems.push_back(fault);

  const bool works = !toolchain.compiler.empty() && fault.empty();
  report.row(
      hip ? "ROCm" : "CUDA",
      !found ? toolchain.problem
             : fmt::format("{} ({})", version.empty() ? "unusable" : version, toolchain.origin));
  if (!toolchain.runtime.empty()) report.row("  runtime", toolchain.runtime);
  if (found) {
    report.row("  compiler", toolchain.compiler.empty()
                                 ? toolchain.problem
                                 : fmt::format("{}: {}", toolchain.compiler.string(),
                                               works ? "works" : "does not work"));
  }
  return Json::object({{"version", json_or_null(version)},
                       {"runtime", json_or_null(toolchain.runtime)},
                       {"compiler", json_or_null(toolchain.compiler)},
                       {"origin", json_or_null(toolchain.origin)},
                       {"compiles", works}});
}

// Gives the supported targets among the GPUs present.
std::vector<const Target*> check_devices(jit::Jit& jit, Report& report) {
  std::vector<const Target*> targets;
  Json devices = Json::array();
  for (const Platform platform : {Platform::kHip, Platform::kCuda}) {
    const char* vendor = platform == Platform::kHip ? "AMD" : "NVIDIA";
    const runtime::Driver* driver = nullptr;
    try {
      driver = &runtime::Driver::get(platform);
    } catch (const Error& error) {
      report.row(fmt::format("{} GPUs", vendor), fmt::format("none ({})", error.what()));
      continue;
    }
    if (platform == Platform::kCuda) jit.set_cuda_driver_major(driver->major_version());
    for (const runtime::Device& device : driver->devices()) {
      const runtime::DeviceInfo& info = device.info();
      report.row(fmt::format("{} GPU {}", vendor, device.ordinal()),
                 fmt::format("{}, {}, {}, under {}", info.name, info.arch,
                             format_bytes(info.memory_bytes), driver->version()));
      devices.push_back(Json::object({{"name", info.name},
                                      {"arch", info.arch},
                                      {"memory_bytes", info.memory_bytes},
                                      {"driver", driver->version()}}));
      try {
        if (!std::ranges::count(targets, &device.target())) targets.push_back(&device.target());
      } catch (const Error& error) {
        report.problems.emplace_back(error.what());
      }
    }
  }
  report.json["devices"] = devices;
  return targets;
}

void describe_cache(jit::Jit& jit, Report& report) {
  const std::string directory = jit.cache().directory();
  report.row("cache", directory.empty() ? "in memory only" : directory);
  Words bundles;
  for (const auto& bundle : jit.cache().bundles()) {
    bundles.push_back(bundle);
    report.row("bundle", bundle);
  }
  report.json["cache_dir"] = json_or_null(directory);
  report.json["bundles"] = bundles;
}

std::vector<templates::Signature> calls_of(const Options& options) {
  std::set<int> lengths;
  for (const std::string& text : options.lengths) {
    for (const int length : jobs::parse_lengths(text, {"--lengths"})) lengths.insert(length);
  }
  std::vector<templates::Signature> calls;
  for (const presets::Preset& preset : options.model.load_presets()) {
    options.model.add_calls(preset, lengths, calls);
  }
  return calls;
}

Json check_kernels(const Target& target, const std::vector<templates::Signature>& calls,
                   jit::Jit& jit, Report& report) {
  const std::vector<templates::Variant> kernels = prewarm::select_kernels({&target}, calls, {});
  size_t cached = 0;
  bool generic_missing = false;
  Words misses;
  try {
    for (const templates::Variant& kernel : kernels) {
      const jit::Request request = runtime::resolve(jit, kernel).request;
      if (jit.is_cached(request)) {
        ++cached;
        continue;
      }
      generic_missing |= kernel.generic();
      if (misses.size() < kExplainedMisses) misses.push_back(jit.explain_miss(request));
    }
    if (generic_missing && jit.toolchain(jit::platform_of(target.name)).compiler.empty()) {
      report.problems.push_back(fmt::format(
          "{} lacks generic kernels, and there is no compiler to make them", target.name));
    }
  } catch (const Error& error) {
    report.problems.push_back(fmt::format("{}: {}", target.name, error.what()));
  }
  report.row(std::string(target.name),
             fmt::format("{} of {} cached", cached, count_of(kernels.size(), "kernel")));
  // An empty cache needs no explaining thrice.
  if (cached == 0 && misses.size() > 1) misses.resize(1);
  for (const std::string& miss : misses) report.row("  miss", miss);
  return Json::object({{"target", target.name},
                       {"requested", kernels.size()},
                       {"cached", cached},
                       {"misses", misses}});
}

int run(const Options& options, const Context& context) {
  const std::vector<templates::Signature> calls = calls_of(options);
  std::vector<const Target*> targets;
  if (!options.targets.empty()) targets = prewarm::choose_targets(options.targets);

  Report report;
  report.row("attnjit", ATTNJIT_VERSION);
  // The runtime's own settings, so that a variable which would stop a job stops this too.
  jit::Options jit_options = runtime::Settings::from_environment(context.cache_dir).jit;
  jit_options.cache.warn = [&](const std::string& fault) { report.problems.push_back(fault); };
  jit::Jit jit(jit_options);

  const std::filesystem::path worker = jit::default_worker();
  report.row("worker", worker);
  report.json["worker"] = worker.string();
  report.json["rocm"] = check_toolchain(Platform::kHip, jit, jit_options, report);
  report.json["cuda"] = check_toolchain(Platform::kCuda, jit, jit_options, report);
  const std::vector<const Target*> present = check_devices(jit, report);
  describe_cache(jit, report);

  if (targets.empty()) targets = present;
  if (targets.empty()) report.row("kernels", "pass --arch to see which are cached, and why not");
  Json kernels = Json::array();
  for (const Target* target : targets)
    kernels.push_back(check_kernels(*target, calls, jit, report));
  report.json["kernels"] = kernels;
  report.json["problems"] = report.problems;

  if (context.json) {
    print_json(report.json);
  } else {
    for (const std::string& problem : report.problems) report.row("PROBLEM", problem);
    report.table.print();
  }
  return report.problems.empty() ? kExitDone : kExitFailed;
}

void define(CLI::App& command) {
  Options& options =
      define_action(command, run, {"attnjit doctor", "attnjit doctor --arch gfx942 --lengths 590"});
  command
      .add_option("--arch", options.targets,
                  "Targets whose kernels to look for (default: the GPUs present)")
      ->option_text("TARGET")
      ->delimiter(',');
  command
      .add_option("--lengths,--length", options.lengths,
                  "Token counts (default: the kernels that serve any length)")
      ->option_text("LIST");
  options.model.define(command);
}

const Registration kRegistration("doctor",
                                 "Check the compilers, GPUs and cache, and say why a kernel misses",
                                 define);

}  // namespace attnjit::cli::doctor_command
