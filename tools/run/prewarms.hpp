#pragma once

#include <string>
#include <vector>

#include "run/models.hpp"

// What the models' command lines tell of the kernels that they will need.
namespace attnjit::run {

// The `attnjit prewarm` commands to run, the most urgent first. `precision` may be empty.
std::vector<Words> prewarms_for(const Invocation& invocation, const std::string& precision);

}  // namespace attnjit::run
