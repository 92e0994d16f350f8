#include <algorithm>
#include <chrono>
#include <cstdio>

#include "device_options.hpp"
#include "frame/output.hpp"
#include "prewarm/selection.hpp"
#include "support/error.hpp"
#include "templates/gemm/gemm.hpp"

namespace attnjit::cli::selftest_command {

using harness::Case;
using harness::Lengths;
using harness::Tier;

struct Options {
  DeviceOptions device;
  std::string tier = "default", variants = "both", shard = "0/1", compile_for;
  std::vector<std::string> filters, skips;
  int random = 0;
  bool list = false, no_guards = false;

  Lengths lengths() const {
    if (variants == "both") return Lengths::kBoth;
    return variants == "exact" ? Lengths::kExact : Lengths::kGeneric;
  }
};

std::vector<Case> select(const Options& options) {
  std::vector<Case> all;
  if (options.random == 0) {
    all = selftest::cases(options.tier == "small"   ? Tier::kSmall
                          : options.tier == "large" ? Tier::kLarge
                                                    : Tier::kDefault);
  }
  for (int seed = 1; seed <= options.random; ++seed) {
    std::ranges::copy(selftest::random_cases(seed), std::back_inserter(all));
  }
  std::erase_if(all, [&](const Case& c) {
    return selftest::matches(c, options.skips) ||
           !(options.filters.empty() || selftest::matches(c, options.filters));
  });
  if (all.empty()) {
    fail(ErrorCode::kInvalidArgument, "no case of the {} tier matches; --list shows their names",
         options.tier);
  }
  // Neighbouring cases share kernels, so a shard is a run of them.
  const prewarm::Shard shard = prewarm::parse_shard(options.shard);
  const auto bound = [&](int index) { return all.begin() + std::ssize(all) * index / shard.count; };
  return {bound(shard.index), bound(shard.index + 1)};
}

int list(const std::vector<Case>& cases, const Context& context) {
  Json items = Json::array();
  Table table({"case", "call"});
  for (const Case& c : cases) {
    items.push_back(Json::object({{"name", c.name}, {"call", c.description}}));
    table.add({c.name, c.description});
  }
  context.json ? print_json(Json::object({{"cases", items}})) : table.print();
  return kExitDone;
}

std::vector<templates::Variant> variants_of(const std::vector<Case>& cases,
                                            const templates::Target& target, Lengths lengths) {
  std::vector<templates::Variant> variants;
  for (const Case& c : cases) {
    // The case reports an error when it runs.
    suppress<Error>([&] {
      std::vector<templates::Variant> own = variants_needed(target, c, lengths);
      // With no device at hand, any tile of a product may be the one that it will plan.
      if (c.problem.compute_units == 0) own = templates::gemm::with_every_tile(std::move(own));
      std::ranges::copy(own, std::back_inserter(variants));
    });
  }
  return variants;
}

int compile_only(const std::vector<Case>& cases, const Options& options, const Context& context) {
  const templates::Target& target = templates::find_target(options.compile_for);
  jit::Jit jit(options.device.jit_options(context, /*strict=*/true));
  gpu::Kernels kernels(jit, gpu::Tiles::kTuned);
  const auto variants = variants_of(cases, target, options.lengths());
  options.device.compile(kernels, variants);
  for (const templates::Variant& variant : variants) kernels.at(variant);
  const uint64_t compiled = jit.counters().compiles;
  if (context.json) {
    print_json(Json::object({{"cases", cases.size()}, {"compiled", compiled}}));
  } else {
    print_line("compiled {} for {}", count_of(compiled, "kernel"), count_of(cases.size(), "case"));
  }
  return kExitDone;
}

class Report {
 public:
  explicit Report(bool json) : json_(json) {}

  void add(const Case& c, const harness::Result& result) {
    ++(result.passed() ? passed_ : failed_);
    std::string figures;
    Json outputs = Json::object();
    for (const harness::Comparison& found : result.comparisons) {
      figures += fmt::format(" {} {:.1e}", found.tensor, found.error);
      outputs[std::string(found.tensor)] = {{"error", found.error}, {"bound", found.bound}};
    }
    items_.push_back(Json::object({{"name", c.name},
                                   {"status", result.passed() ? "passed" : "failed"},
                                   {"outputs", outputs},
                                   {"failures", result.failures}}));
    if (json_) return;
    print_line("{} {:<42}{}", result.passed() ? "ok  " : "FAIL", c.name, figures);
    if (!result.passed()) print_line("       {}", c.description);
    for (const std::string& failure : result.failures) print_line("       {}", failure);
    std::fflush(stdout);  // a log shows how far a run got, should the GPU hang
  }

  void skip(const Case& c, const std::string& reason) {
    ++skipped_;
    items_.push_back(Json::object({{"name", c.name}, {"status", "skipped"}, {"reason", reason}}));
    if (!json_) print_line("skip {:<42} {}", c.name, reason);
  }

  int finish(const runtime::Device& device, double seconds) const {
    if (json_) {
      print_json(Json::object({{"device", to_json(device)},
                               {"passed", passed_},
                               {"failed", failed_},
                               {"skipped", skipped_},
                               {"seconds", seconds},
                               {"cases", items_}}));
    } else {
      print_line("{} passed, {} failed, {} skipped in {} on {}", passed_, failed_, skipped_,
                 format_seconds(seconds), describe(device));
    }
    return failed_ == 0 && (passed_ > 0 || skipped_ == 0) ? kExitDone : kExitFailed;
  }

 private:
  bool json_;
  int passed_ = 0, failed_ = 0, skipped_ = 0;
  Json items_ = Json::array();
};

int run(const Options& options, const Context& context) {
  std::vector<Case> cases = select(options);
  if (options.list) return list(cases, context);
  if (!options.compile_for.empty()) return compile_only(cases, options, context);

  const auto start = std::chrono::steady_clock::now();
  const auto seconds = [&] {
    return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  };
  const runtime::Device& device = options.device.open();
  for (Case& c : cases) c = planned_for(device, std::move(c));
  jit::Jit jit(options.device.jit_options(context, /*strict=*/false));
  gpu::Kernels kernels(jit, gpu::Tiles::kTuned, device.model());
  options.device.compile(kernels, variants_of(cases, device.target(), options.lengths()));
  print_status(fmt::format("compiled {} in {}", count_of(jit.counters().compiles, "kernel"),
                           format_seconds(seconds())));

  gpu::DeviceExecutor executor(device, kernels);
  Report report(context.json);
  bool device_failed = false;
  for (const Case& c : cases) {
    try {
      const std::string reason = device_failed ? "the device has failed" : refusal(device, c);
      if (reason.empty()) {
        report.add(c, run_case(executor, c, options.lengths(), !options.no_guards));
      } else {
        report.skip(c, reason);
      }
    } catch (const Error& error) {
      report.add(c, {.failures = {error.what()}});
      device_failed = error.code() == ErrorCode::kDevice;  // a fault spoils every later call
    }
  }
  return report.finish(device, seconds());
}

const Registration kRegistration(
    "selftest", "Check the kernels on this GPU against a float64 reference", [](CLI::App& command) {
      Options& o =
          define_action(command, run,
                        {"attnjit selftest", "attnjit selftest --tier small --skip backward",
                         "attnjit selftest --tier large --filter large/3000"});
      add_value(command, "--tier", "NAME", o.tier, "small suits emulators; large needs up to 40 GB")
          ->check(CLI::IsMember({"small", "default", "large"}));
      add_list(command, "--filter", "NAME", o.filters, "Run only these cases or groups of cases");
      add_list(command, "--skip", "NAME", o.skips, "Leave out these cases or groups");
      add_value(command, "--random", "N", o.random, "In place of a tier, the random cases 1 to N")
          ->check(CLI::Range(1, 100'000));
      add_value(command, "--variants", "KIND", o.variants,
                "Default: both, which must give equal bits")
          ->check(CLI::IsMember({"both", "exact", "generic"}));
      add_value(command, "--shard", "I/N", o.shard, "Run one of N parts of the cases");
      command.add_flag("--no-guards", o.no_guards,
                       "No canaries, so a memory checker sees overruns");
      command.add_flag("--list", o.list, "Print the cases and run nothing");
      add_value(command, "--compile-for", "TARGET", o.compile_for,
                "Only put the cases' kernels in the cache; needs no GPU");
      o.device.define(command);
    });

}  // namespace attnjit::cli::selftest_command
