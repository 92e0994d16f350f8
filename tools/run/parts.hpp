#pragma once

#include <string>
#include <string_view>

// The parts of a job that attnjit can take over. python/attnjit/_parts.py has the same names.
namespace attnjit::run {

// Every part, as "attention, atom attention, ...".
std::string all_parts();

// The parts that `list` names, each once and in its usual spelling. Commas separate the names in
// both. Case, spaces, `-` and `_` do not count. Throws Error(kInvalidArgument) for an unknown name,
// and says that it came from `source`.
std::string parse_parts(std::string_view list, std::string_view source);

}  // namespace attnjit::run
