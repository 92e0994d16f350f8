#pragma once

#include <cstdint>
#include <string>

#include "run/python.hpp"

namespace attnjit::run {

struct Outcome {
  int status = 0;  // the job's, as waitpid() gives it
  Report report;
  int64_t prewarmed = 0;
  std::string prewarm_warning, remote_warning;
};

// Runs `command` with attnjit switched on, and prewarms, pulls and pushes around it. `remote` may
// be empty. Leaves all signals blocked. What cannot be set up is one warning, and the job runs
// without it. Throws CannotFork, with nothing started, if the job can have no process of its own.
Outcome supervise(const Words& command, const std::string& remote);

}  // namespace attnjit::run
