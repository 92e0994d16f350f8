#include "job_options.hpp"

#include <fmt/ranges.h>

#include "frame/output.hpp"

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
}

prewarm::Plan JobOptions::plan(const ModelOptions& model) const {
  std::vector<presets::Preset> named = model.load_presets();
  if (!model.names_calls()) named.clear();
  prewarm::Plan plan = prewarm::make_plan(*this, named);
  for (const std::string& warning : plan.warnings) print_warning(warning);
  for (const auto& [preset, own] : plan.models) model.add_calls(preset, own, plan.calls);
  return plan;
}

}  // namespace attnjit::cli
