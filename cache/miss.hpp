#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "cache/entry.hpp"

namespace attnjit::cache {

struct Difference {
  std::string label;  // "runtime version", "target", "name", "compiler", or a part's label
  std::string wanted;
  std::string found;
};

// Why a look-up missed, told against the nearest entry.
struct Miss {
  Description nearest;
  std::string place;  // the store or bundle that holds it
  std::vector<Difference> differences;

  // "the nearest entry, NAME in PLACE, has runtime version HIP 6.3.42134, not HIP 6.1.40091"
  std::string message() const;
};

// Keeps the nearest of the entries that it is shown.
class NearestEntry {
 public:
  explicit NearestEntry(Description wanted) : wanted_(std::move(wanted)) {}
  void consider(const Description& candidate, std::string_view place);
  const std::optional<Miss>& result() const { return best_; }

 private:
  Description wanted_;
  std::optional<Miss> best_;
  double best_distance_ = 0;
};

}  // namespace attnjit::cache
