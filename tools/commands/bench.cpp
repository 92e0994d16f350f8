#include <algorithm>

#include "bench_report.hpp"
#include "device_options.hpp"
#include "frame/output.hpp"

namespace attnjit::cli::bench_command {

using gpu::Kernels;
using harness::ModelCall;
using templates::Variant;

const Words kUsualCalls = {"triangle", "template",           "single", "diffusion",
                           "msa-row",  "triangle-attention", "trimul", "transition"};

struct Options {
  DeviceOptions device;
  CallOptions calls{.calls = kUsualCalls, .lengths = {"256", "384", "590", "737", "1024"}};
};

class Bench {
 public:
  Bench(const runtime::Device& device, const Kernels& kernels, double budget)
      : device_(device), kernels_(kernels), executor_(device, kernels), budget_(budget) {}

  // A kernel that does not compile or run is what a report is most needed for.
  void run(const ModelCall& call) {
    const harness::Case c = planned_for(device_, selftest::case_of(call));
    try {
      run(call, c);
    } catch (const Error& error) {
      failures_.push_back(fmt::format("{} at {}: {}", c.name, call.tokens, error.what()));
    }
  }

  bool passed() const { return !results_.empty() && failures_.empty(); }
  const Json& results() const { return results_; }
  const Words& failures() const { return failures_; }

  void print() const {
    call_table_.print();
    print_text("");
    kernel_table_.print();
    for (const std::string& failure : failures_) print_line("FAIL {}", failure);
  }

 private:
  void run(const ModelCall& call, const harness::Case& c) {
    if (const std::string reason = refusal(device_, c); !reason.empty()) {
      return print_warning(fmt::format("{} at {} {}", c.name, call.tokens, reason));
    }
    harness::Trial trial(executor_, c, /*guards=*/true);
    for (int pass = 0; pass < c.passes(); ++pass) measure(call, c, trial, pass);
  }

  void measure(const ModelCall& call, const harness::Case& c, harness::Trial& trial, int pass) {
    const std::span<const Variant> exact = trial.plan(pass).variants();
    std::vector<Variant> generic;
    std::ranges::transform(exact, std::back_inserter(generic), templates::generic_of);

    harness::Result result;
    trial.check(pass, exact, result);
    trial.check(pass, generic, result);
    double error = 0;
    for (const auto& found : result.comparisons) error = std::max(error, found.error);
    const bool is_compared = !result.comparisons.empty();
    const std::string shown_error = is_compared ? fmt::format("{:.1e}", error) : "-";
    for (const std::string& failure : result.failures) {
      failures_.push_back(fmt::format("{} at {}: {}", c.name, call.tokens, failure));
    }

    const auto launch = [&](std::span<const Variant> variants, size_t first = 0) {
      return [&trial, pass, variants, first] { trial.launch(pass, variants, first); };
    };
    const gpu::DeviceExecutor::Enqueue both[] = {launch(exact), launch(generic)};
    const std::vector<double> times = executor_.time_in_turns(both, budget_);
    const double ms = times[0], generic_ms = times[1];
    Json parts = Json::array();
    for (size_t i = 0; i < exact.size(); ++i) {
      const double part_ms = executor_.time(launch(exact.subspan(i, 1), i), budget_ / 4);
      parts.push_back(report_kernel(call, exact[i], part_ms));
    }

    const char* pass_name = pass == 0 ? "forward" : "backward";
    const int64_t rows = int64_t{call.samples} * call.rows;
    const double teraflops = c.flops[pass] / ms / 1e9;
    Json sizes = Json::object();
    std::string shape;
    for (const templates::Field& field : call.signature.operation->fields) {
      if (field.kind != templates::Field::kSize) continue;
      sizes[std::string(field.name)] = call.signature[field];
      shape += fmt::format("{}{}", shape.empty() ? "" : "x", call.signature[field]);
    }
    call_table_.add({c.name, std::to_string(call.tokens), std::to_string(rows), shape, pass_name,
                     fmt::format("{:.4f}", ms), fmt::format("{:.1f}", teraflops),
                     fmt::format("{:.4f}", generic_ms), result.passed() ? shown_error : "FAIL"});
    results_.push_back(Json::object({{"call", c.name},
                                     {"tokens", call.tokens},
                                     {"rows", rows},
                                     {"pass", pass_name},
                                     {"milliseconds", ms},
                                     {"teraflops", teraflops},
                                     {"generic_milliseconds", generic_ms},
                                     {"workspace_bytes", trial.plan(pass).workspace_bytes},
                                     {"error", is_compared ? Json(error) : Json()},
                                     {"failures", result.failures},
                                     {"kernels", parts}}));
    results_.back().update(sizes);
  }

  Json report_kernel(const ModelCall& call, const Variant& variant, double ms) {
    const Variant& compiled = kernels_.at(variant).variant;
    const jit::KernelInfo info = kernels_.info(variant);
    const uint32_t shared = info.lds_bytes + dynamic_shared_bytes(compiled);
    kernel_table_.add({call.name, std::to_string(call.tokens), role_of(variant.role()),
                       variant.tile != templates::Tile{} ? to_string(compiled.tile) : "",
                       fmt::format("{:.4f}", ms), std::to_string(info.vgprs),
                       std::to_string(shared), std::to_string(info.scratch_bytes)});
    return Json::object({{"kernel", info.name},
                         {"role", role_of(variant.role())},
                         {"tile", to_string(compiled.tile)},
                         {"tuned", compiled.tile != variant.tile},
                         {"milliseconds", ms},
                         {"vgprs", info.vgprs},
                         {"lds_bytes", shared},
                         {"scratch_bytes", info.scratch_bytes}});
  }

  const runtime::Device& device_;
  const Kernels& kernels_;
  gpu::DeviceExecutor executor_;
  double budget_;
  std::vector<std::string> failures_;
  Json results_ = Json::array();
  Table call_table_{
      {"call", "tokens", "rows", "heads", "pass", "ms", "TFLOP/s", "generic ms", "error"}};
  Table kernel_table_{{"call", "tokens", "kernel", "tile", "ms", "registers", "LDS", "scratch"}};
};

int run(const Options& options, const Context& context) {
  const std::vector<ModelCall> calls = options.calls.select(kUsualCalls);
  const runtime::Device& device = options.device.open();
  jit::Jit jit(options.device.jit_options(context, /*strict=*/false));
  Kernels kernels(jit, gpu::Tiles::kTuned, device.model());
  std::vector<Variant> variants;
  for (const auto& call : calls) {
    const harness::Case c = planned_for(device, selftest::case_of(call));
    std::ranges::copy(variants_needed(device.target(), c, harness::Lengths::kBoth),
                      std::back_inserter(variants));
  }
  options.device.compile(kernels, variants);

  Bench bench(device, kernels, options.calls.milliseconds);
  Progress progress("timing", calls.size());
  for (size_t i = 0; i < calls.size(); ++i) {
    progress.show(i);
    bench.run(calls[i]);
  }
  progress.clear();

  const CallOptions& o = options.calls;
  if (context.json) {
    print_json(Json::object({{"version", ATTNJIT_VERSION},
                             {"device", to_json(device)},
                             {"dtype", o.dtype},
                             {"precision", o.precision},
                             {"mask", o.mask},
                             {"results", bench.results()},
                             {"failures", bench.failures()}}));
  } else {
    const std::string settings =
        fmt::format("dtype {}, precision {}, mask {}", o.dtype, o.precision, o.mask);
    print_line("attnjit {} on {}", ATTNJIT_VERSION, describe(device));
    print_line("{}; median times, with every helper kernel", settings);
    print_text("");
    bench.print();
    print_text("");
    print_bench_report(device, jit, settings, bench.results(), bench.failures());
  }
  return bench.passed() ? kExitDone : kExitFailed;
}

void define(CLI::App& command) {
  Options& o = define_action(command, run,
                             {"attnjit bench --backward > report.txt",
                              "attnjit bench --calls triangle --lengths 2048 --json"});
  o.calls.define(command);
  o.device.define(command);
}

const Registration kRegistration("bench",
                                 "Time and check the models' calls on this GPU, as one report",
                                 define);

}  // namespace attnjit::cli::bench_command
