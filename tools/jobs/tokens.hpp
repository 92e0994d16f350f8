#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "jobs/job.hpp"

namespace attnjit::jobs {

std::vector<std::string> token_rule_names();
TokenRule parse_token_rule(std::string_view name, const Location& where);

// Whether the rules are of one model, in any version.
bool same_model(TokenRule a, TokenRule b);

struct TokenCount {
  int64_t tokens = 0;
  Notes notes;
  bool is_one_chain = false;
};

// Codes are looked up in the job's own components, then `dictionary`, then the built-in table.
TokenCount count_tokens(const Job& job, TokenRule rule, const Components& dictionary);

}  // namespace attnjit::jobs
