#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "jobs/job.hpp"

namespace attnjit::jobs {

// How a model turns a job into tokens. docs/jobs.md has the table.
enum class TokenRule : uint8_t { kOpenFold3, kAlphaFold3, kProtenix, kBoltz1, kBoltz2, kResidues };

std::vector<std::string> token_rule_names();
std::string_view name_of(TokenRule rule);
TokenRule parse_token_rule(std::string_view name, const Location& where);

struct TokenCount {
  int64_t tokens = 0;
  std::vector<std::string> doubts;  // why it may not be exact, each with its file and line
};

// Codes are looked up in the job's own components, then `dictionary`, then the built-in table.
TokenCount count_tokens(const Job& job, TokenRule rule, const Components& dictionary);

}  // namespace attnjit::jobs
