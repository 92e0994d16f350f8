#include "cache/miss.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <cstdlib>

#include "support/terminal.hpp"

namespace attnjit::cache {
namespace {

std::string value_of(const Description& description, const std::string& label) {
  const auto part = std::ranges::find(description.parts, label, &Part::label);
  return part == description.parts.end() ? "none" : part->value;
}

// In [0, 1), so that of two other lengths the closer one is named.
double numeric_gap(const std::string& a, const std::string& b) {
  const double gap = std::abs(std::strtod(a.c_str(), nullptr) - std::strtod(b.c_str(), nullptr));
  return std::isfinite(gap) ? gap / (gap + 1000) : 0;
}

std::vector<std::string> words_of(std::string_view text) {
  std::vector<std::string> words;
  for (std::size_t end = 0; !text.empty(); text.remove_prefix(std::min(end + 1, text.size()))) {
    end = std::min(text.find(' '), text.size());
    words.emplace_back(text.substr(0, end));
  }
  return words;
}

// Cuts two lists of "name=value" words down to those that differ, and gives their number.
int drop_equal_settings(Difference& difference) {
  if (difference.wanted.find('=') == std::string::npos) return 1;
  const auto wanted = words_of(difference.wanted);
  const auto found = words_of(difference.found);
  if (wanted.size() != found.size() || wanted == found) return 1;
  difference.wanted = difference.found = "";
  int count = 0;
  for (std::size_t i = 0; i < wanted.size(); ++i) {
    if (wanted[i] == found[i]) continue;
    const char* const separator = count++ == 0 ? "" : " ";
    difference.wanted += separator + wanted[i];
    difference.found += separator + found[i];
  }
  return count;
}

}  // namespace

std::string Miss::message() const {
  std::string text = fmt::format("the nearest entry, {} in {}, ", nearest.name, place);
  if (differences.empty()) text += "differs only in its source or options";
  const char* separator = "has ";
  for (const Difference& difference : differences) {
    text += fmt::format("{}{} {}, not {}", separator, difference.label, difference.found,
                        difference.wanted);
    separator = "; and ";
  }
  return without_controls(text);  // it quotes a bundle, and hosts print errors
}

void NearestEntry::consider(const Description& candidate, std::string_view place) {
  if (candidate.kind != wanted_.kind) return;
  std::vector<Difference> differences;
  double distance = 0;
  const auto compare = [&](const std::string& label, const std::string& wanted,
                           const std::string& found, double weight) {
    if (wanted == found) return;
    differences.push_back({label, wanted, found});
    distance +=
        weight + (drop_equal_settings(differences.back()) + numeric_gap(wanted, found)) / 100;
  };

  // The very same kernel for another runtime or target says more than a similar one for this.
  compare("runtime version", wanted_.runtime, candidate.runtime, 0.4);
  compare("target", wanted_.target, candidate.target, 0.5);
  const std::size_t platform_differences = differences.size();
  double emphasis = 4;
  for (const Part& part : wanted_.parts) {
    compare(part.label, part.value, value_of(candidate, part.label), 1 + emphasis);
    emphasis /= 4;
  }
  // A name usually repeats the parts, and the compiler matters only where the key is the same.
  if (differences.size() == platform_differences) compare("name", wanted_.name, candidate.name, 1);
  if (differences.empty() && !wanted_.compiler.empty()) {
    compare("compiler", wanted_.compiler, candidate.compiler, 0.1);
  }

  if (best_ && distance >= best_distance_) return;
  best_ = Miss{candidate, std::string(place), std::move(differences)};
  best_distance_ = distance;
}

}  // namespace attnjit::cache
