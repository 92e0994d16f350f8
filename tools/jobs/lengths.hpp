#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "jobs/text.hpp"

namespace attnjit::jobs {

// Reads "76,256..1024:64": lengths and inclusive ranges with an optional step, in the order given.
// Commas, semicolons and white space separate them.
std::vector<int> parse_lengths(std::string_view text, const Location& where);

// A warning if a list has two lengths that could be one, as "1,536" has. "76,128" is a usual list,
// and gets one only if it `is_cell` of a spreadsheet.
std::optional<std::string> thousands_warning(std::string_view list, bool is_cell = false);

// Reads a spreadsheet's cell, which may be "1536", "1,536", "1 536" or "1536,00".
std::optional<int64_t> parse_cell_number(std::string_view cell);
// Where commas part the cells they are no decimal marks, so only there is "3,000" plain.
int parse_cell_length(std::string_view cell, const Location& where, bool in_csv);

// Such as "", "n/a", or a spreadsheet's "#REF!".
bool is_missing_value(std::string_view cell);

}  // namespace attnjit::jobs
