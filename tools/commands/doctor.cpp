#include <fmt/ranges.h>

#include <algorithm>

#include "command.hpp"
#include "frame/output.hpp"
#include "jit/worker_pool.hpp"
#include "job_options.hpp"
#include "prewarm/selection.hpp"
#include "runtime/dispatcher.hpp"
#include "support/env.hpp"

namespace attnjit::cli::doctor_command {

using jit::Platform;
using templates::Target;
using Targets = std::vector<const Target*>;
using Calls = std::vector<templates::Signature>;

// Each explanation reads the whole cache.
constexpr size_t kExplainedMisses = 3;

struct Options {
  Words targets;
  JobOptions jobs;
};

// The findings, as a table for people and as JSON.
struct Report {
  Table table;
  Json json = Json::object({{"version", ATTNJIT_VERSION}});
  Words problems, warnings;

  void row(std::string name, std::string value) { table.add({std::move(name), std::move(value)}); }

  void problem(const std::string& text) {
    if (std::ranges::count(problems, text) == 0) problems.push_back(text);
  }
};

Json json_or_null(const std::string& text) { return text.empty() ? Json() : Json(text); }

// Compiles the calls' first generic kernel and last exact one, with no cache to hide a fault.
void probe_compiler(const Targets& targets, const Calls& calls, jit::Options options) {
  options.cache = {};
  options.may_compile = true;
  jit::Jit jit(std::move(options));
  for (const Target* target : targets) {
    const std::vector<templates::Variant> kernels = prewarm::select_kernels({target}, calls, {});
    jit.get(runtime::request_for(kernels.at(0)));
    if (!kernels.back().generic()) jit.get(runtime::request_for(kernels.back()));
  }
}

// A failed compile's message, and the first error in its log.
std::string summary_of(const std::string& message) {
  const size_t log = message.find('\n');
  if (log == std::string::npos) return message;
  const size_t error = message.find("error: ", log);
  const size_t start = error == std::string::npos ? log + 1 : error;
  return message.substr(0, log) + ": " + message.substr(start, message.find('\n', start) - start);
}

void compare_with_pytorch(const jit::Toolchain& ours, Report& report) {
  const bool hip = ours.platform == Platform::kHip;
  // A job obeys this variable, but keeps the HIP runtime that PyTorch has loaded.
  if (!hip && get_env("ATTNJIT_CUDA_PATH")) return;
  const std::optional<jit::Toolchain> theirs = jit::find_pytorch_toolchain(ours.platform);
  const auto library = hip ? &jit::Toolchain::runtime : &jit::Toolchain::compiler;
  if (!theirs || (*theirs).*library == ours.*library) return;
  report.warnings.push_back(fmt::format(
      "PyTorch's jobs use {}, and this command {}, so they may miss what it prewarms. Set {}={}",
      ((*theirs).*library).string(),
      ours.origin.empty() ? "finds none" : "uses " + (ours.*library).string(),
      hip ? "ATTNJIT_ROCM_PATH" : "ATTNJIT_CUDA_PATH",
      ((*theirs).*library).parent_path().string()));
}

Json check_toolchain(Platform platform, Targets targets, const Calls& calls, jit::Jit& jit,
                     const jit::Options& options, Report& report) {
  const bool hip = platform == Platform::kHip;
  std::erase_if(targets, [&](const Target* t) { return jit::platform_of(t->name) != platform; });
  if (targets.empty()) targets = {&templates::find_target(hip ? "gfx942" : "sm_80")};

  const jit::Toolchain& toolchain = jit.toolchain(platform);
  const bool found = !toolchain.runtime.empty() || !toolchain.compiler.empty();
  std::string version, fault;
  try {
    if (found) version = jit.runtime_version(platform);
    if (!toolchain.compiler.empty()) probe_compiler(targets, calls, options);
  } catch (const Error& error) {
    fault = summary_of(error.what());
  }
  // Most nodes lack one vendor's toolchain. That is a fault only if the user named it.
  if (!found && get_env(hip ? "ATTNJIT_ROCM_PATH" : "ATTNJIT_CUDA_PATH")) fault = toolchain.problem;
  if (!fault.empty()) report.problems.push_back(fault);
  compare_with_pytorch(toolchain, report);

  const bool works = !toolchain.compiler.empty() && fault.empty();
  const Words names = prewarm::names_of(targets);
  report.row(
      hip ? "ROCm" : "CUDA",
      !found ? toolchain.problem
             : fmt::format("{} ({})", version.empty() ? "unusable" : version, toolchain.origin));
  if (!toolchain.runtime.empty()) report.row("  runtime", toolchain.runtime);
  if (found) {
    report.row("  compiler",
               toolchain.compiler.empty()
                   ? toolchain.problem
                   : fmt::format("{}: {}", toolchain.compiler.string(),
                                 works ? fmt::format("works for {}", fmt::join(names, ", "))
                                       : "does not work"));
  }
  return Json::object({{"version", json_or_null(version)},
                       {"runtime", json_or_null(toolchain.runtime)},
                       {"compiler", json_or_null(toolchain.compiler)},
                       {"origin", json_or_null(toolchain.origin)},
                       {"compiles", works}});
}

// Gives the supported targets among the GPUs present.
Targets check_devices(jit::Jit& jit, Report& report) {
  Targets targets;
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

Json check_kernels(const Target& target, const Calls& calls, jit::Jit& jit, Report& report) {
  const std::vector<templates::Variant> kernels = prewarm::select_kernels({&target}, calls, {});
  size_t cached = 0;
  bool generic_missing = false;
  Words misses;
  try {
    for (const templates::Variant& kernel : kernels) {
      if (runtime::find_code(jit, kernel)) {
        ++cached;
        continue;
      }
      generic_missing |= kernel.generic();
      if (misses.size() < kExplainedMisses)
        misses.push_back(jit.explain_miss(runtime::resolve(jit, kernel).request));
    }
    const jit::Toolchain& toolchain = jit.toolchain(jit::platform_of(target.name));
    if (generic_missing && toolchain.compiler.empty()) {
      report.problem("generic kernels are missing, and there is no compiler to make them. " +
                     jit::no_compiler_message(toolchain));
    }
  } catch (const Error& error) {
    report.problem(error.what());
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
  const prewarm::Plan plan = options.jobs.plan();
  const Calls& calls = plan.calls;
  Targets targets;
  if (!options.targets.empty()) targets = prewarm::choose_targets(options.targets, print_warning);

  Report report;
  report.row("attnjit", ATTNJIT_VERSION);
  // The runtime's own settings, so that a variable which would stop a job stops this too.
  jit::Options jit_options = runtime::Settings::from_environment(context.cache_dir).jit;
  jit_options.cache.warn = [&](const std::string& fault) { report.problems.push_back(fault); };
  jit::Jit jit(jit_options);

  const std::filesystem::path worker = jit::default_worker();
  report.row("worker", worker);
  report.json["worker"] = worker.string();
  // Looking for GPUs loads a HIP runtime, which would hide what led to it.
  jit.toolchain(Platform::kHip);
  const Targets present = check_devices(jit, report);
  if (targets.empty()) targets = present;
  report.json["rocm"] = check_toolchain(Platform::kHip, targets, calls, jit, jit_options, report);
  report.json["cuda"] = check_toolchain(Platform::kCuda, targets, calls, jit, jit_options, report);
  describe_cache(jit, report);

  if (targets.empty()) report.row("kernels", "pass --arch to see which are cached, and why not");
  Json kernels = Json::array();
  for (const Target* target : targets)
    kernels.push_back(check_kernels(*target, calls, jit, report));
  report.json["kernels"] = kernels;
  report.json["warnings"] = report.warnings;
  report.json["problems"] = report.problems;

  if (context.json) {
    print_json(report.json);
  } else {
    for (const std::string& warning : report.warnings) report.row("WARNING", warning);
    for (const std::string& problem : report.problems) report.row("PROBLEM", problem);
    report.table.print();
  }
  if (!plan.failures.empty()) return kExitUsage;
  return report.problems.empty() ? kExitDone : kExitFailed;
}

void define(CLI::App& command) {
  Options& options =
      define_action(command, run, {"attnjit doctor", "attnjit doctor query.json --arch gfx942"});
  add_list(command, "--arch", "TARGET", options.targets,
           "Targets to compile for, and whose kernels to look for (default: the GPUs present)");
  options.jobs.define(command);
}

const Registration kRegistration("doctor",
                                 "Check the compilers, GPUs and cache, and say why a kernel misses",
                                 define);

}  // namespace attnjit::cli::doctor_command
