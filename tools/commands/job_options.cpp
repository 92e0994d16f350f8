#include "job_options.hpp"

#include <fmt/ranges.h>

#include <ranges>

#include "frame/output.hpp"
#include "templates/ops/attention/attention.hpp"

namespace attnjit::cli {

void JobOptions::define(CLI::App& command) {
  command.add_option("JOB_FILE", files,
                     "Job files, lists of lengths, records, folders of these, or - for stdin");
  add_value(command, "--lengths,--length", "LIST", lengths,
            "Token counts, such as 76,256..1024:64");
  add_value(command, "--buckets", "LIST", buckets,
            "The lengths that the model pads to, alphafold3 or colabfold")
      ->check(suggest({"alphafold3", "colabfold"}));
  add_value(command, "--token-rule", "NAME", token_rule,
            fmt::format("How to count tokens: {} (default: the preset's)",
                        fmt::join(jobs::token_rule_names(), ", ")))
      ->check(suggest(jobs::token_rule_names()));
  add_value(command, "--ccd", "FILE", dictionaries, "Your own chemical components, in mmCIF");
  add_value(command, "--fasta", "KIND", fasta,
            "The records of a plain FASTA file are jobs, or the chains of one job (default: jobs)")
      ->check(CLI::IsMember({"jobs", "chains"}));
  command.add_flag_callback(
      "--recursive", [this] { recursive = true; },
      "Search subfolders too (default: for Protenix's JSON only)");
  command.add_flag_callback("--no-recursive", [this] { recursive = false; }, "Never search them");

  add_value(command, "--preset", "NAME", presets,
            fmt::format("The model: {}, or a file (default: each job's own, else openfold3)",
                        fmt::join(presets::builtin_names(), ", ")))
      ->check(suggest(presets::builtin_names()));
  add_value(command, "--heads", "H", heads, "With --head-dim: one call, in place of a preset")
      ->check(CLI::Range(1, templates::attention::kMaxHeads));
  add_value(command, "--head-dim", "D", head_dim, "The head dim of that call")
      ->check(CLI::Range(1, templates::attention::kMaxHeadDim));
  add_value(command, "--call", "LINE", calls, "A call as a record has it, or as a miss prints it");
  add_list(command, "--dtype", "TYPE", dtypes,
           "bf16, fp16 or fp32 (default: the preset's, else bf16)")
      ->check(suggest({"bf16", "fp16", "fp32"}));
  add_value(command, "--precision", "NAME", precision,
            "Of fp32 calls: full, tf32 or bf16 (default: the preset's, else full)")
      ->check(CLI::IsMember({"full", "tf32", "bf16"}));
  command.add_flag("--backward", backward, "Add the kernels for training");
}

prewarm::Plan JobOptions::plan() const {
  if ((heads == 0) != (head_dim == 0)) {
    fail(ErrorCode::kInvalidArgument, "--heads and --head-dim go together; give both");
  }
  std::vector<presets::Preset> named;
  std::ranges::transform(presets, std::back_inserter(named), presets::load);
  if (heads != 0) named.push_back({.calls = {presets::attention_call(heads, head_dim)}});
  prewarm::Plan plan = prewarm::make_plan(*this, named);
  for (const std::string& warning : plan.warnings) print_warning(warning);
  constexpr size_t kShown = 50;
  for (const std::string& failure : plan.failures | std::views::take(kShown)) print_error(failure);
  if (plan.failures.size() > kShown)
    print_status(fmt::format("and {} more", plan.failures.size() - kShown));

  for (const auto& [preset, own] : plan.models) {
    presets::Run run{.backward = backward};
    for (const std::string& name : dtypes) {
      run.dtypes.push_back(presets::parse_float_dtype(name, {"--dtype"}));
    }
    if (!precision.empty()) run.precision = templates::parse_precision(precision);
    for (const int length : own.empty() ? std::set{presets::kAnyLength} : own) {
      std::ranges::copy(presets::signatures(preset, run, length), std::back_inserter(plan.calls));
    }
  }
  return plan;
}

}  // namespace attnjit::cli
