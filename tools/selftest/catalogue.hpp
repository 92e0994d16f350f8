#pragma once

#include <string>
#include <vector>

#include "templates/check/case.hpp"

// The cases of all operations, and the calls of all presets.
namespace attnjit::selftest {

using harness::Case;
using harness::ModelCall;
using harness::Tier;

std::vector<ModelCall> model_calls(int tokens);

// These three draw on every operation's suite.
std::vector<Case> cases(Tier tier);
std::vector<Case> random_cases(uint64_t seed);
Case case_of(const ModelCall& call);

// Whether one of `names` is a run of whole parts of the case's name: "length/17" matches
// "backward/length/17/many-rows", but not "length/170".
bool matches(const Case& c, const std::vector<std::string>& names);

}  // namespace attnjit::selftest
