#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "cache/entry.hpp"

namespace attnjit::fleet {

// Which entries a command is about. An empty list takes everything.
struct Selection {
  std::vector<std::string> targets;
  std::vector<std::string> runtimes;  // see runtime_matches()
  std::vector<std::string> names;     // parts of a name; '*' stands for any text

  // This node's runtime for a target, or "" if it has none. If set, other runtimes are left out.
  std::function<std::string(const std::string& target)> node_runtime;

  // Both arguments may be slugs.
  bool takes_platform(const std::string& target, std::string_view runtime) const;
  bool takes(const cache::Description& description) const;
};

// Text as a safe part of a path: "HIP 6.3.42134" gives "hip-6.3.42134".
std::string slug(std::string_view text);

// "HIP 6.3.42134" matches itself, "HIP 6.3", "6.3" and "hip", but not "6.30".
bool runtime_matches(std::string_view runtime, std::string_view pattern);

}  // namespace attnjit::fleet
