#pragma once

#include "model_options.hpp"
#include "prewarm/plan.hpp"

namespace attnjit::cli {

// The options that say which jobs a user will run.
struct JobOptions : prewarm::JobSources {
  void define(CLI::App& command);

  // Reads the jobs, prints the warnings, and adds the model's calls to the recorded ones.
  prewarm::Plan plan(const ModelOptions& model) const;
};

}  // namespace attnjit::cli
