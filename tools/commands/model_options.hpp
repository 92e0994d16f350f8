#pragma once

#include <set>
#include <string>
#include <vector>

#include "command.hpp"
#include "presets/preset.hpp"

namespace attnjit::cli {

// The options that say which attention calls a model makes.
struct ModelOptions {
  std::vector<std::string> presets, dtypes;
  std::string precision;
  int heads = 0;
  int head_dim = 0;
  bool backward = false;

  void define(CLI::App& command);

  bool names_calls() const { return !presets.empty() || heads != 0; }
  std::vector<presets::Preset> load_presets() const;

  // Appends the preset's calls at these lengths, or at any length if there are none.
  void add_calls(const presets::Preset& preset, const std::set<int>& lengths,
                 std::vector<templates::Signature>& calls) const;
};

}  // namespace attnjit::cli
