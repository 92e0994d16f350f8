#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

#include "run/child.hpp"

// Reads a model's command line, as the command.yaml in its folder of the Python package describes.
namespace attnjit::run {

struct Invocation {
  std::string model;             // its Python package; empty if unknown
  Words arguments;               // those after the program's name
  std::filesystem::path folder;  // where it runs
};

// Looks for a model's program or module among the words, past any launcher.
Invocation recognise(const Words& command);

struct Needs {
  std::string preset;        // empty if the model is unknown
  std::string dtype;         // empty for the preset's
  std::optional<bool> tf32;  // whether the model asks for it; empty for the preset's precisions
  Words files;               // that may hold jobs
  Words paddings = {""};     // values of --buckets, of which the empty one leaves it to the preset
  bool backward = false;     // whether it takes gradients
};

Needs needs_of(const Invocation& invocation);

}  // namespace attnjit::run
