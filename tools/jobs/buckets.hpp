#pragma once

#include <set>
#include <string_view>
#include <vector>

#include "jobs/text.hpp"

namespace attnjit::jobs {

// The lengths to which a model pads its jobs.
struct Buckets {
  std::set<int> lengths;
  std::set<int> optional;  // those of `lengths` that some versions of the model lack

  // The smallest bucket that holds `tokens`, and then those that other versions would take instead.
  // A job that no bucket holds keeps its length.
  std::vector<int> lengths_for(int tokens) const;
};

// Reads a list of lengths, "alphafold3" for that model's buckets, or "colabfold[:PADDING]" for the
// lengths to which that pads the `jobs` of one run.
Buckets parse_buckets(std::string_view text, const Location& where, const std::set<int>& jobs = {});

}  // namespace attnjit::jobs
