#pragma once

#include <map>
#include <set>
#include <string>
#include <string_view>
#include <vector>

namespace attnjit::jit {

// For each name, what follows it in each of its #define lines.
using Macros = std::map<std::string, std::vector<std::string>, std::less<>>;

// What `text` expands to, with each macro undefined or under any one of its definitions. It gives
// up on a text with thousands of choices or tokens, and then returns what it has.
std::set<std::string> expansions(std::string_view text, const Macros& macros);

// The length of the name or number, or of the one-line string or character, that starts the text.
// Zero if there is none.
size_t word_length(std::string_view text);
size_t literal_length(std::string_view text);

}  // namespace attnjit::jit
