#pragma once

#include <optional>
#include <string>
#include <vector>

#include "jobs/buckets.hpp"
#include "jobs/tokens.hpp"
#include "templates/signature.hpp"

// A preset lists the calls of one model. docs/presets.md describes its file.
namespace attnjit::presets {

// Values of a call's lengths, besides a fixed one.
constexpr int kTokens = -1;    // the job's length
constexpr int kAnyLength = 0;  // not known before the job runs

// The value of a dtype that follows the run's.
constexpr int kRunType = -1;

// How `attnjit bench` and selftest run a call, if it has a name here.
struct Timed {
  struct Count {
    int fixed = 1, token_divisor = 0;
    int at(int tokens) const {
      return token_divisor == 0 ? fixed : (tokens - 1) / token_divisor + 1;
    }
  };

  std::string name;
  Count samples, rows;
  bool shares_mask = false;
};

struct Call {
  templates::Signature signature;                 // with kTokens and kRunType
  std::optional<templates::DType> dtype;          // if the model keeps it, whatever the run's dtype
  std::optional<templates::Precision> precision;  // likewise
  Timed timed;
  bool unfused = false;    // made only where no fused layer serves: in training, and in full fp32
  bool only_fp32 = false;  // never made in another dtype
  int above = 0;           // made only by jobs of more tokens than this
};

// The call of a preset that gives only these fields of attention.
Call attention_call(int heads, int head_dim, std::string_view bias = "shared");

struct Preset {
  std::optional<jobs::TokenRule> token_rule;
  std::vector<templates::DType> dtypes = {templates::DType::kBF16};  // that the model runs in
  std::vector<templates::Precision> precisions = {templates::Precision::kFull};  // of fp32 calls
  std::vector<int> lengths;  // to use when the user gives none
  jobs::Buckets buckets;     // likewise: the lengths that the model pads its jobs to
  std::vector<Call> calls;
};

std::vector<std::string> builtin_names();

// Loads a built-in preset, or else the file of that name.
Preset load(const std::string& name);

// How the user runs the model.
struct Run {
  std::vector<templates::DType> dtypes;           // if empty, the preset's
  std::optional<templates::Precision> precision;  // likewise
  bool backward = false;
};

templates::Signature signature_of(const Call& call, templates::DType dtype,
                                  templates::Precision precision, int tokens);

// The calls of a job with this many tokens, or with kAnyLength, of any job. They may repeat.
std::vector<templates::Signature> signatures(const Preset& preset, const Run& run, int tokens);

// Reads "bf16", "fp16" or "fp32".
templates::DType parse_float_dtype(std::string_view name, const jobs::Location& where);

}  // namespace attnjit::presets
