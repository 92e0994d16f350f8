#pragma once

#include <functional>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "cache/record.hpp"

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

// Counts of entries by target and runtime.
class Census {
 public:
  struct Counts {
    std::int64_t entries = 0;
    std::int64_t values = 0;
    std::int64_t bytes = 0;
  };
  using Platform = std::pair<std::string, std::string>;

  void add(const cache::Record& record);
  const Counts& total() const { return total_; }
  const std::map<Platform, Counts>& platforms() const { return platforms_; }

  std::string summary() const;  // "gfx942 under HIP 6.3.42134, sm_90 under NVRTC 13.0"

 private:
  Counts total_;
  std::map<Platform, Counts> platforms_;
};

// Text as a safe part of a path: "HIP 6.3.42134" gives "hip-6.3.42134".
std::string slug(std::string_view text);

// "HIP 6.3.42134" matches itself, "HIP 6.3", "6.3" and "hip", but not "6.30".
bool runtime_matches(std::string_view runtime, std::string_view pattern);

}  // namespace attnjit::fleet
