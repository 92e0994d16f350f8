#include "cache/options.hpp"

#include <cctype>
#include <charconv>
#include <optional>

#include "support/env.hpp"
#include "support/error.hpp"

namespace attnjit::cache {
namespace fs = std::filesystem;
namespace {

// Splits "1.5 GiB" into 1.5 and "gib".
std::optional<std::pair<double, std::string>> split_quantity(std::string_view text) {
  double number = 0;
  const char* const end = std::to_address(text.end());
  const auto [rest, error] =
      std::from_chars(std::to_address(text.begin()), end, number, std::chars_format::fixed);
  if (error != std::errc() || !(number >= 0)) return std::nullopt;
  std::string unit;
  for (const unsigned char letter : std::string_view(rest, end)) {
    if (letter != ' ') unit += static_cast<char>(std::tolower(letter));
  }
  return std::pair(number, unit);
}

fs::path default_directory() {
  // The XDG specification has relative paths ignored.
  if (const auto xdg = get_env("XDG_CACHE_HOME"); xdg && xdg->starts_with('/')) {
    return fs::path(*xdg) / "attnjit";
  }
  if (const auto home = get_env("HOME"); home && home->starts_with('/')) {
    return fs::path(*home) / ".cache" / "attnjit";
  }
  return {};
}

}  // namespace

Options Options::from_environment(Warn warn) {
  Options options;
  const auto read = [&](const char* name, const auto& take) {
    try {
      if (get_env(name)) take(name);
    } catch (const Error& error) {
      if (warn) warn(fmt::format("ignoring {}: {}", name, error.what()));
    }
  };
  options.directory = default_directory();
  read("ATTNJIT_CACHE_DIR", [&](const char* name) { options.directory = get_env_path(name); });
  read("ATTNJIT_BUNDLES", [&](const char* name) { options.bundles = get_env_paths(name); });
  read("ATTNJIT_CACHE_MAX_SIZE",
       [&](const char* name) { options.max_store_bytes = parse_size(get_env(name).value_or("")); });
  read("TMPDIR", [&](const char* name) { options.temp_directories = {get_env_path(name)}; });
  for (const char* temp : {"/tmp", "/var/tmp", "/dev/shm"}) {
    options.temp_directories.emplace_back(temp);
  }
  options.warn = std::move(warn);
  return options;
}

std::int64_t parse_size(std::string_view text) {
  if (const auto quantity = split_quantity(text)) {
    auto [bytes, unit] = *quantity;
    if (unit == "b") unit.clear();
    for (const std::string prefix : {"", "k", "m", "g", "t"}) {
      const bool matches = unit == prefix || unit == prefix + "b" || unit == prefix + "ib";
      if (matches && bytes < 0x1p62) return static_cast<std::int64_t>(bytes);
      bytes *= 1024;
    }
  }
  fail(ErrorCode::kInvalidArgument, "'{}' is not a size; write it like 500M or 2G", text);
}

std::chrono::seconds parse_age(std::string_view text) {
  constexpr std::pair<std::string_view, double> kUnits[] = {
      {"s", 1}, {"m", 60}, {"h", 3600}, {"d", 86400}, {"w", 7 * 86400}};
  if (const auto quantity = split_quantity(text)) {
    for (const auto& [unit, length] : kUnits) {
      const double seconds = quantity->first * length;
      if (quantity->second == unit && seconds < 1e11) {
        return std::chrono::seconds(static_cast<std::int64_t>(seconds));
      }
    }
  }
  fail(ErrorCode::kInvalidArgument, "'{}' is not an age; write it like 90s, 30m, 12h, 7d or 2w",
       text);
}

}  // namespace attnjit::cache
