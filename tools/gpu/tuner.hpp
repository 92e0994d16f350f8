#pragma once

#include "gpu/executor.hpp"
#include "runtime/tuner.hpp"

namespace attnjit::gpu {

// Tunes kernels on selftest's cases, and checks the result of every tile.
class Tuner {
 public:
  struct Options {
    std::vector<std::string> tiles;  // if empty, each kernel's own candidates
    std::vector<std::string> roles;  // if empty, every kernel that has a tile
    double milliseconds = 0;         // for each measurement
  };

  // A variant that several cases launch is tuned on the last. The cases must outlive the tuner.
  // Throws for a tile that is none of any of the kernels.
  Tuner(Options options, const templates::Target& target, std::span<const harness::Case> cases);

  // All that tune() may launch.
  const std::vector<templates::Variant>& variants() const { return variants_; }

  // For one of the cases. Throws Error(kDevice) if the built-in tiles give a wrong result.
  std::vector<runtime::Tuning> tune(DeviceExecutor& executor, const harness::Case& c) const;

 private:
  struct Task {
    const harness::Case* on;
    std::vector<templates::Tile> tiles;
  };

  std::vector<templates::Tile> tiles_for(const templates::Variant& variant) const;

  Options options_;
  std::vector<templates::Variant> variants_;
  std::unordered_map<templates::Variant, Task, templates::VariantHash> tasks_;
};

}  // namespace attnjit::gpu
