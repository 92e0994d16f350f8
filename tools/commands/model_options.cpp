#include "model_options.hpp"

#include <fmt/ranges.h>

#include "support/error.hpp"

namespace attnjit::cli {

void ModelOptions::define(Command& command) {
  command
      .option("--preset", "NAME", &presets,
              fmt::format("The model: {}, or a file (default: openfold3)",
                          fmt::join(presets::builtin_names(), ", ")))
      .suggest(presets::builtin_names());
  command.option("--heads", "H", &heads, "With --head-dim: one call, in place of a preset")
      .range(1, templates::kMaxHeads);
  command.option("--head-dim", "D", &head_dim, "The head dim of that call")
      .range(1, templates::kMaxHeadDim);
  command
      .option("--dtype", "TYPE", &dtypes, "bf16, fp16 or fp32 (default: the preset's, else bf16)")
      .comma_list()
      .suggest({"bf16", "fp16", "fp32"});
  command
      .option("--precision", "NAME", &precision,
              "full, or bf16 if fp32 calls ask for that (default: full)")
      .choices({"full", "bf16"});
  command.flag("--backward", &backward, "Add the kernels for training");
}

std::vector<presets::Preset> ModelOptions::load_presets() const {
  if ((heads == 0) != (head_dim == 0)) {
    fail(ErrorCode::kInvalidArgument, "--heads and --head-dim go together; give both");
  }
  std::vector<presets::Preset> loaded;
  for (const std::string& name : names_calls() ? presets : std::vector<std::string>{"openfold3"}) {
    loaded.push_back(presets::load(name));
  }
  if (heads != 0) loaded.push_back({.calls = {{heads, head_dim}}});
  return loaded;
}

void ModelOptions::add_calls(const presets::Preset& preset, const std::set<int>& lengths,
                             std::vector<templates::Signature>& calls) const {
  presets::Run run{.backward = backward};
  for (const std::string& name : dtypes) {
    run.dtypes.push_back(presets::parse_float_dtype(name, {"--dtype"}));
  }
  if (precision == "bf16") run.precision = templates::Precision::kBF16;
  for (const int length : lengths.empty() ? std::set{presets::kAnyLength} : lengths) {
    for (const auto& call : presets::signatures(preset, run, length)) calls.push_back(call);
  }
}

}  // namespace attnjit::cli
