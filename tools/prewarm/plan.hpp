#pragma once

#include <functional>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "jobs/buckets.hpp"
#include "jobs/inputs.hpp"
#include "presets/preset.hpp"

namespace attnjit::prewarm {

// The user's jobs, in the words of the command line.
struct JobSources {
  std::vector<std::string> files, lengths, dictionaries, calls;
  std::string buckets, token_rule, fasta;
  std::optional<bool> recursive;
};

// A preset, and the lengths at which its model will run. With none, it may run at any.
struct ModelLengths {
  presets::Preset preset;
  std::set<int> lengths;
};

// `warnings` has the notes of the jobs too, but is cut to a length that a user will read.
struct Plan : jobs::Inputs {
  jobs::Buckets buckets;
  std::vector<ModelLengths> models;
  std::set<int> lengths;  // of all models

  std::vector<int> lengths_of(const jobs::CountedJob& job) const;  // after padding
};

// Reads the jobs, and gives each to its own model's preset. With no `named` presets, the formats of
// the files choose them.
Plan make_plan(const JobSources& sources, const std::vector<presets::Preset>& named);

// Passes on the "jobs" of `prewarm --json`, a piece at a time, as there may be a million.
void format_jobs(const Plan& plan, const std::function<void(std::string_view)>& consume);

}  // namespace attnjit::prewarm
