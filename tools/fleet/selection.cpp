#include "fleet/selection.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cctype>

namespace attnjit::fleet {
namespace {

bool name_matches(std::string_view name, std::string_view pattern) {
  while (!pattern.empty()) {
    const std::string_view piece = pattern.substr(0, pattern.find('*'));
    const std::size_t place = name.find(piece);
    if (place == name.npos) return false;
    name.remove_prefix(place + piece.size());
    pattern.remove_prefix(std::min(pattern.size(), piece.size() + 1));
  }
  return true;
}

template <typename Matches>
bool any_or_all(const std::vector<std::string>& patterns, Matches matches) {
  return patterns.empty() || std::ranges::any_of(patterns, matches);
}

}  // namespace

std::string slug(std::string_view text) {
  std::string result;
  for (const unsigned char c : text.substr(0, 100)) {
    const bool kept = std::isalnum(c) != 0 || c == '_' || (c == '.' && !result.empty());
    result += kept ? static_cast<char>(std::tolower(c)) : '-';
  }
  return result.empty() ? "-" : result;
}

bool runtime_matches(std::string_view runtime, std::string_view pattern) {
  const std::string whole = slug(runtime) + ".";
  const std::string start = slug(pattern);
  return whole.starts_with(start + ".") || whole.starts_with(start + "-") ||
         whole.find("-" + start + ".") != whole.npos;
}

bool Selection::takes_platform(const std::string& target, std::string_view runtime) const {
  if (!any_or_all(targets, [&](const auto& one) { return slug(one) == slug(target); }) ||
      !any_or_all(runtimes, [&](const auto& one) { return runtime_matches(runtime, one); })) {
    return false;
  }
  const std::string here = node_runtime ? node_runtime(target) : "";
  return here.empty() || slug(here) == slug(runtime);
}

bool Selection::takes(const cache::Description& description) const {
  return takes_platform(description.target, description.runtime) &&
         any_or_all(names, [&](const auto& one) { return name_matches(description.name, one); });
}

void Census::add(const cache::Record& record) {
  const cache::Description& description = record.description;
  for (Counts* counts : {&total_, &platforms_[{description.target, description.runtime}]}) {
    ++counts->entries;
    counts->values += description.kind == cache::Kind::kValue ? 1 : 0;
    counts->bytes += std::clamp<std::int64_t>(record.size, 0, cache::kMaxEntryBytes);
  }
}

std::string Census::summary() const {
  std::string text;
  for (const auto& [platform, counts] : platforms_) {
    if (text.size() > 400) return text + " and more";
    text += fmt::format("{}{} under {}", text.empty() ? "" : ", ", platform.first, platform.second);
  }
  return text.empty() ? "nothing" : text;
}

}  // namespace attnjit::fleet
