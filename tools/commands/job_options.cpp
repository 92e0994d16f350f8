#include "job_options.hpp"

#include <fmt/ranges.h>

#include "frame/output.hpp"
#include "templates/ops/attention/attention.hpp"

namespace attnjit::cli {

void JobOptions::define(CLI::App& command) {
  command.add_option("JOB_FILE", files,
                     "Job files, lists of lengths, records, folders of these, or - for stdin");
  command.add_option("--lengths,--length", lengths, "Token counts, such as 76,256..1024:64")
      ->option_text("LIST");
  command.add_option("--buckets", buckets, "The lengths that the model pads to, or alphafold3")
      ->option_text("LIST")
      ->check(suggest({"alphafold3"}));
  command
      .add_option("--token-rule", token_rule,
                  fmt::format("How to count tokens: {} (default: the preset's)",
                              fmt::join(jobs::token_rule_names(), ", ")))
      ->option_text("NAME")
      ->check(suggest(jobs::token_rule_names()));
  command.add_option("--ccd", dictionaries, "Your own chemical components, in mmCIF")
      ->option_text("FILE");
  command
      .add_option(
          "--fasta", fasta,
          "The records of a plain FASTA file are jobs, or the chains of one job (default: jobs)")
      ->option_text("KIND")
      ->check(CLI::IsMember({"jobs", "chains"}));
  command.add_flag_callback(
      "--recursive", [this] { recursive = true; },
      "Search subfolders too (default: for Protenix's JSON only)");
  command.add_flag_callback("--no-recursive", [this] { recursive = false; }, "Never search them");

  command
      .add_option("--preset", presets,
                  fmt::format("The model: {}, or a file (default: each job's own, else openfold3)",
                              fmt::join(presets::builtin_names(), ", ")))
      ->option_text("NAME")
      ->check(suggest(presets::builtin_names()));
  command.add_option("--heads", heads, "With --head-dim: one call, in place of a preset")
      ->option_text("H")
      ->check(CLI::Range(1, templates::attention::kMaxHeads));
  command.add_option("--head-dim", head_dim, "The head dim of that call")
      ->option_text("D")
      ->check(CLI::Range(1, templates::attention::kMaxHeadDim));
  command.add_option("--dtype", dtypes, "bf16, fp16 or fp32 (default: the preset's, else bf16)")
      ->option_text("TYPE")
      ->delimiter(',')
      ->check(suggest({"bf16", "fp16", "fp32"}));
  command
      .add_option("--precision", precision,
                  "Of fp32 calls: full, tf32 or bf16 (default: the preset's, else full)")
      ->option_text("NAME")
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
