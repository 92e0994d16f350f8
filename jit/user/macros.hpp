#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

namespace attnjit::jit {

// For each name, what follows it in each of its #define lines.
using Macros = std::map<std::string, std::vector<std::string>, std::less<>>;

struct Expansions {
  std::set<std::string> texts;
  bool complete = true;  // false if there were thousands of choices or tokens
};

// What `text` expands to, with each macro undefined or under any one of its definitions.
Expansions expansions(std::string_view text, const Macros& macros);

using Words = std::set<std::string, std::less<>>;

// `words`, and the macros whose expansion may hold one of them.
Words words_that_lead_to(Words words, const Macros& macros);

// The macros that name one of `words` whole, themselves or through others.
Words macros_that_name(const Words& words, const Macros& macros);

// Each place in the code where one of `names` stands, with its arguments.
std::vector<std::string> uses_of(const Words& names, std::string_view code);

// Expands only what may lead to one of `leads`, which words_that_lead_to() gave. Each text is for
// one use of a macro in the condition, with its arguments.
Expansions expansions_toward(const Words& leads, std::string_view condition, const Macros& macros);

// The compiler's own macros, such as __CUDA_ARCH__, stand for numbers that only it knows. This
// gives a pattern for fnmatch() with any number in their place, or nothing if the text has none.
std::optional<std::string> with_any_numbers(std::string_view text);

// The length of the name or number, or of the one-line string or character, that starts the text.
// Zero if there is none.
size_t word_length(std::string_view text);
size_t literal_length(std::string_view text);

}  // namespace attnjit::jit
