#pragma once

#include <cstddef>
#include <optional>
#include <string>

namespace attnjit {

// Runs a command line from the user's own configuration, on this terminal, and gives what it wrote
// to stdout. Gives nothing if it failed or wrote more than `limit` bytes.
std::optional<std::string> shell_output(const std::string& command_line, std::size_t limit);

}  // namespace attnjit
