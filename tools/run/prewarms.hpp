#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "run/child.hpp"

// What the models' command lines tell of the kernels that they will need.
namespace attnjit::run {

struct Invocation {
  std::string model;             // its Python package; empty if unknown
  Words arguments;               // those after the program's name
  std::filesystem::path folder;  // where it runs
};

// Looks for a model's program or module among the words, past any launcher.
Invocation recognise(const Words& command);

// The `attnjit prewarm` commands to run, the most urgent first. `precision` may be empty.
std::vector<Words> prewarms_for(const Invocation& invocation, const std::string& precision);

}  // namespace attnjit::run
