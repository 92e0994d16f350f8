#include "runtime/usage.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <sstream>

#include "support/env.hpp"
#include "support/file.hpp"

namespace attnjit::runtime {
namespace {

// Read once, since a host may change its environment while a background thread notes a kernel.
const std::string kUsageFile = get_env(kUsageVariable).value_or("");

// A line is written at once, so processes can share the file, and a killed one loses nothing.
void append(const std::string& line) {
  const int file = open(kUsageFile.c_str(), O_WRONLY | O_APPEND | O_CLOEXEC);
  if (file < 0) return;
  const std::string text = line + '\n';
  [[maybe_unused]] const ssize_t written = write(file, text.data(), text.size());
  close(file);
}

// Code goes by its key. A value goes by its name, as only the Jit knows its key.
std::string value_line(std::string_view name, std::string_view target) {
  return fmt::format("{} for {}", name, target);
}

}  // namespace

void note_use(const jit::Code& code) {
  if (!kUsageFile.empty()) append(code.key().hex());
}

void note_use_of_value(const jit::Request& request, std::string_view label) {
  if (kUsageFile.empty()) return;
  append(value_line(fmt::format("{} of {}", label, request.name), request.target));
}

Usage::Usage(const std::filesystem::path& file) {
  std::istringstream text(read_file(file));
  for (std::string line; std::getline(text, line);) lines_.insert(line);
}

bool Usage::has(const cache::Record& record) const {
  const cache::Description& description = record.description;
  return lines_.contains(description.kind == cache::Kind::kValue
                             ? value_line(description.name, description.target)
                             : record.key.hex());
}

}  // namespace attnjit::runtime
