#include "cache/miss.hpp"

#include <fmt/ranges.h>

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
int drop_equal_settings(std::string& wanted, std::string& found) {
  if (wanted.find('=') == std::string::npos) return 1;
  const auto wanted_words = words_of(wanted);
  const auto found_words = words_of(found);
  if (wanted_words.size() != found_words.size() || wanted_words == found_words) return 1;
  wanted = found = "";
  int count = 0;
  for (std::size_t i = 0; i < wanted_words.size(); ++i) {
    if (wanted_words[i] == found_words[i]) continue;
    const char* const separator = count++ == 0 ? "" : " ";
    wanted += separator + wanted_words[i];
    found += separator + found_words[i];
  }
  return count;
}

}  // namespace

void NearestEntry::consider(const Description& candidate, std::string_view place) {
  if (candidate.kind != wanted_.kind) return;
  std::vector<std::string> differences;
  double distance = 0;
  const auto compare = [&](std::string_view label, std::string wanted, std::string found,
                           double weight) {
    if (wanted == found) return;
    const double gap = numeric_gap(wanted, found);
    distance += weight + (drop_equal_settings(wanted, found) + gap) / 100;
    differences.push_back(fmt::format("{} {}, not {}", label, found, wanted));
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

  if (message_ && distance >= best_distance_) return;
  const std::string how = differences.empty()
                              ? "differs only in its source or options"
                              : fmt::format("has {}", fmt::join(differences, "; and "));
  // It quotes a bundle, and hosts print errors.
  message_ =
      without_controls(fmt::format("the nearest entry, {} in {}, {}", candidate.name, place, how));
  best_distance_ = distance;
}

}  // namespace attnjit::cache
