#pragma once

#include <string>
#include <string_view>

namespace attnjit::cli {

struct Character {
  char32_t code = 0;
  size_t bytes = 0;  // 0 if the text does not begin with well-formed UTF-8
};

// `text` is not empty.
Character first_character(std::string_view text);

}  // namespace attnjit::cli
