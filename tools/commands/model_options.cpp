#include "model_options.hpp"

#include <fmt/ranges.h>

#include "support/error.hpp"
#include "templates/ops/attention/attention.hpp"

namespace attnjit::cli {

void ModelOptions::define(CLI::App& command) {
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

std::vector<presets::Preset> ModelOptions::load_presets() const {
  if ((heads == 0) != (head_dim == 0)) {
    fail(ErrorCode::kInvalidArgument, "--heads and --head-dim go together; give both");
  }
  std::vector<presets::Preset> loaded;
  for (const std::string& name : names_calls() ? presets : std::vector<std::string>{"openfold3"}) {
    loaded.push_back(presets::load(name));
  }
  if (heads != 0) {
    const std::string sizes = fmt::format("heads={} head_dim={}", heads, head_dim);
    loaded.push_back({.calls = {presets::make_call(templates::attention::kOperation, sizes)}});
  }
  return loaded;
}

void ModelOptions::add_calls(const presets::Preset& preset, const std::set<int>& lengths,
                             std::vector<templates::Signature>& calls) const {
  presets::Run run{.backward = backward};
  for (const std::string& name : dtypes) {
    run.dtypes.push_back(presets::parse_float_dtype(name, {"--dtype"}));
  }
  if (!precision.empty()) run.precision = templates::parse_precision(precision);
  for (const int length : lengths.empty() ? std::set{presets::kAnyLength} : lengths) {
    for (const auto& call : presets::signatures(preset, run, length)) calls.push_back(call);
  }
}

}  // namespace attnjit::cli
