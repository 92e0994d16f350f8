#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "cache/entry.hpp"

namespace attnjit::cache {

// Keeps the nearest of the entries that it is shown.
class NearestEntry {
 public:
  explicit NearestEntry(Description wanted) : wanted_(std::move(wanted)) {}
  void consider(const Description& candidate, std::string_view place);

  // "the nearest entry, NAME in PLACE, has runtime version HIP 6.3.42134, not HIP 6.1.40091"
  const std::optional<std::string>& message() const { return message_; }

 private:
  Description wanted_;
  std::optional<std::string> message_;
  double best_distance_ = 0;
};

}  // namespace attnjit::cache
