#pragma once

#include <optional>

#include "gpu/executor.hpp"

namespace attnjit::gpu {

struct Timing {
  templates::Tile tile;
  std::optional<double> ms;  // none if the tile does not fit, compile or give the right result
  jit::KernelInfo info;
  std::string note;
  bool wrong = false;
};

struct Tuning {
  templates::Variant variant;
  std::vector<Timing> timings;  // the built-in tile's first
  size_t best = 0;
};

// Times the kernels of a call with other tiles.
struct Tuner {
  std::vector<templates::Tile> tiles;  // if empty, the usual candidates
  std::vector<std::string> roles;      // if empty, every exact kernel that has a tile
  double milliseconds = 0;             // for each measurement

  // All that tune() may launch.
  std::vector<templates::Variant> variants(const templates::Target& target,
                                           const harness::Case& c) const;

  // Throws Error(kDevice) if the built-in tiles give a wrong result.
  std::vector<Tuning> tune(DeviceExecutor& executor, const harness::Case& c) const;
};

}  // namespace attnjit::gpu
