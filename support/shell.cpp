#include "support/shell.hpp"

#include <cstdio>

namespace attnjit {

std::optional<std::string> shell_output(const std::string& command_line, std::size_t limit) {
  std::string output(limit + 1, '\0');
  std::FILE* const pipe = ::popen(command_line.c_str(), "re");
  if (pipe == nullptr) return std::nullopt;
  output.resize(std::fread(output.data(), 1, output.size(), pipe));
  if (::pclose(pipe) != 0 || output.size() > limit) return std::nullopt;
  return output;
}

}  // namespace attnjit
