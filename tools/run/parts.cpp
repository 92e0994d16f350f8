#include "run/parts.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <cctype>
#include <sstream>
#include <vector>

#include "support/error.hpp"

namespace attnjit::run {
namespace {

constexpr std::string_view kParts[] = {
    "attention",
    "atom attention",
    "triangle attention",
    "trimul",
    "transition",
    "pair block",
    "single block",
    "pair bias",
    "outer product mean",
    "pair-weighted averaging",
    "MSA block",
    "templates",
    "confidence",
    "diffusion",
    "graphs",
    "start-up",
};

std::string plain(std::string_view name) {
  std::string letters;
  for (const unsigned char c : name) {
    if (std::isspace(c) == 0 && c != '-' && c != '_') letters += static_cast<char>(std::tolower(c));
  }
  return letters;
}

}  // namespace

std::string all_parts() { return fmt::to_string(fmt::join(kParts, ", ")); }

std::string parse_parts(std::string_view list, std::string_view source) {
  std::vector<std::string_view> parts;
  std::istringstream names{std::string(list)};
  for (std::string name; std::getline(names >> std::ws, name, ',');) {
    if (plain(name).empty()) continue;
    const auto* part = std::ranges::find(kParts, plain(name), plain);
    if (part == std::end(kParts)) {
      fail(ErrorCode::kInvalidArgument, "{}: cannot keep '{}': the parts are {}", source, name,
           all_parts());
    }
    if (std::ranges::count(parts, *part) == 0) parts.push_back(*part);
  }
  return fmt::to_string(fmt::join(parts, ","));
}

}  // namespace attnjit::run
