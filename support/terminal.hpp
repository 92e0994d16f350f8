#pragma once

#include <cstdio>
#include <string>
#include <string_view>

namespace attnjit {

// Whether a person is watching the stream on a terminal that understands cursor movement.
bool is_terminal(std::FILE* stream);

// The terminal's width in columns, or 80 if it has none.
int terminal_width(std::FILE* stream);

// Whether to colour the stream: it is a terminal, and NO_COLOR is unset or empty.
bool wants_color(std::FILE* stream);

// The text with escapes, such as \x1b, for all that could steer a terminal. Lines and tabs stay.
std::string without_controls(std::string_view text);

}  // namespace attnjit
