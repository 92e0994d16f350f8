#pragma once

#include <optional>
#include <string>
#include <vector>

#include "jobs/tokens.hpp"
#include "templates/signature.hpp"

// A preset lists the attention calls of one model. docs/presets.md describes its file.
namespace attnjit::presets {

// Values of Call::queries and Call::keys, besides a fixed length.
constexpr int kTokens = -1;    // the job's length
constexpr int kAnyLength = 0;  // not known before the job runs

struct Call {
  int heads = 0;
  int head_dim = 0;
  int queries = kTokens;
  int keys = kTokens;
  std::optional<templates::DType> dtype;       // if the model keeps it, whatever the run's dtype
  std::optional<templates::DType> bias_dtype;  // if not the call's; kNone for no bias
  bool shared_bias = true;                     // its kernels include those for a bias in each row
  bool pair_mask = false;
};

struct Preset {
  std::string name;
  std::optional<jobs::TokenRule> token_rule;
  std::vector<templates::DType> dtypes = {templates::DType::kBF16};  // that the model runs in
  std::vector<int> lengths;  // to use when the user gives none
  std::vector<Call> calls;
};

std::vector<std::string> builtin_names();

// Loads a built-in preset, or else the file of that name.
Preset load(const std::string& name);

// How the user runs the model.
struct Run {
  std::vector<templates::DType> dtypes;  // if empty, the preset's
  templates::Precision precision = templates::Precision::kFull;
  bool backward = false;
};

// The calls of a job with this many tokens, or with kAnyLength, of any job. They may repeat.
std::vector<templates::Signature> signatures(const Preset& preset, const Run& run, int tokens);

// Reads "bf16", "fp16" or "fp32".
templates::DType parse_float_dtype(std::string_view name, const jobs::Location& where);

}  // namespace attnjit::presets
