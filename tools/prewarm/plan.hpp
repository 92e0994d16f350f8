#pragma once

#include <set>
#include <string>
#include <vector>

#include "jobs/inputs.hpp"
#include "presets/preset.hpp"

namespace attnjit::prewarm {

// The user's jobs, in the words of the command line.
struct JobSources {
  std::vector<std::string> files, lengths, dictionaries;
  std::string buckets, token_rule, fasta;
};

struct Plan {
  std::vector<jobs::CountedJob> jobs;
  std::vector<int> buckets;
  std::set<int> lengths;
  std::vector<templates::Signature> calls;  // the recorded ones
  std::vector<std::string> warnings;

  int length_of(const jobs::CountedJob& job) const;
};

// Reads the jobs and chooses their lengths. `named` is whether the user chose the presets.
Plan make_plan(const JobSources& sources, std::vector<presets::Preset>& presets, bool named);

}  // namespace attnjit::prewarm
