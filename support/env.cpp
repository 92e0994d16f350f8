#include "support/env.hpp"

#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <charconv>
#include <cstdlib>
#include <ranges>

#include "support/error.hpp"
#include "support/file.hpp"
#include "support/limits.hpp"

namespace attnjit {
namespace {

struct Surroundings {
  std::filesystem::path folder = user_path(".").parent_path();
  std::vector<std::string> variables = environment();
};

// Never destroyed: other threads may still read variables while the process exits.
const Surroundings& at_load() {
  static const Surroundings& surroundings = *new Surroundings;
  return surroundings;
}
[[maybe_unused]] const Surroundings& kTakenAtLoad = at_load();

// `path` is the variable's value, or a part of it.
std::filesystem::path anchored(const std::filesystem::path& path, const char* name,
                               const std::string& value) {
  const bool inherited = std::ranges::count(at_load().variables, name + ("=" + value)) != 0;
  if (!inherited || path.native().starts_with('~')) return user_path(path.native());
  return user_path((at_load().folder / path).native());
}

}  // namespace

std::optional<std::string> get_env(const char* name) {
  const char* value = std::getenv(name);
  if (value == nullptr || *value == '\0') return std::nullopt;
  return value;
}

long long get_env_integer(const char* name, long long fallback, long long low, long long high) {
  const auto text = get_env(name);
  if (!text) return fallback;
  long long value = 0;
  const char* end = text->data() + text->size();
  const auto parsed = std::from_chars(text->data(), end, value);
  if (parsed.ec != std::errc() || parsed.ptr != end || value < low || value > high) {
    fail(ErrorCode::kInvalidArgument, "{} is '{}': use a whole number from {} to {}", name, *text,
         low, high);
  }
  return value;
}

std::vector<std::filesystem::path> split_path_list(std::string_view list) {
  std::vector<std::filesystem::path> paths;
  for (const auto part : std::views::split(list, ':')) {
    if (!part.empty()) paths.emplace_back(part.begin(), part.end());
  }
  return paths;
}

std::filesystem::path get_env_path(const char* name) {
  const auto value = get_env(name);
  return value ? anchored(*value, name, *value) : std::filesystem::path();
}

std::vector<std::filesystem::path> get_env_paths(const char* name) {
  const std::string value = get_env(name).value_or("");
  std::vector<std::filesystem::path> paths = split_path_list(value);
  for (std::filesystem::path& path : paths) path = anchored(path, name, value);
  return paths;
}

std::vector<std::string> environment() {
  std::vector<std::string> entries;
  for (char** entry = environ; entry != nullptr && *entry != nullptr; ++entry) {
    entries.emplace_back(*entry);
  }
  return entries;
}

int usable_cores() {
  cpu_set_t set;
  long long cores =
      sched_getaffinity(0, sizeof set, &set) == 0 ? CPU_COUNT(&set) : sysconf(_SC_NPROCESSORS_ONLN);
  cores = std::min(cores, cpu_quota().value_or(cores));
  return static_cast<int>(std::max(cores, 1LL));
}

}  // namespace attnjit
