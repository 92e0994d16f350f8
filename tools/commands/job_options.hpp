#pragma once

#include "command.hpp"
#include "prewarm/plan.hpp"

namespace attnjit::cli {

// The options that say which jobs a user will run, and which calls their model makes.
struct JobOptions : prewarm::JobSources {
  Words presets, dtypes;
  std::string precision;
  int heads = 0;
  int head_dim = 0;
  bool backward = false;

  void define(CLI::App& command);

  // Reads the jobs, prints the warnings, and adds the model's calls to the recorded ones.
  prewarm::Plan plan() const;
};

}  // namespace attnjit::cli
