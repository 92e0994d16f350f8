#pragma once

#include <optional>
#include <set>
#include <string_view>
#include <vector>

#include "jobs/text.hpp"

namespace attnjit::jobs {

// The lengths to which a model pads its jobs.
struct Buckets {
  std::set<int> lengths;
  std::set<int> optional;                // those of `lengths` that some versions of the model lack
  std::optional<int> colabfold_padding;  // its lengths follow from the jobs

  // With the lengths to which ColabFold pads the `jobs` of one run, if these are its buckets.
  Buckets for_jobs(const std::set<int>& jobs) const;

  // The smallest bucket that holds `tokens`, and then those that other versions would take instead.
  // A job that no bucket holds keeps its length.
  std::vector<int> lengths_for(int tokens) const;
};

// Reads a list of lengths, "alphafold3" for that model's buckets, or "colabfold[:PADDING]".
Buckets parse_buckets(std::string_view text, const Location& where);

}  // namespace attnjit::jobs
