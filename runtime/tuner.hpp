// Chooses among a kernel's tiles. How a tile is run, and on which tensors, is up to the caller.
#pragma once

#include <functional>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "jit/code_object.hpp"
#include "runtime/driver.hpp"
#include "templates/variant.hpp"

namespace attnjit::runtime {

struct Timing {
  templates::Tile tile;
  std::optional<double> ms;  // none if the tile does not fit, compile or give the right result
  jit::KernelInfo info;
  std::string note;
  bool wrong = false;
};

// The timings of one variant so far. Store the winner with store_tuned_tile().
struct Tuning {
  templates::Variant variant;
  std::vector<Timing> timings;  // the built-in tile's first
  size_t best = 0;

  // Another tile becomes the best only by a margin over the built-in one, so that noise replaces
  // nothing.
  void add(Timing timing);
};

// Times the variant with its own tile, and then with each of the others. `measure` is given those
// that fit.
Tuning tune(const templates::Variant& variant, std::span<const templates::Tile> tiles,
            const std::function<Timing(const templates::Variant&)>& measure);

// The median time of `enqueue` in milliseconds, from about `budget` milliseconds of repeats. Waits
// for the stream.
double median_time(const Device& device, void* stream, const std::function<void()>& enqueue,
                   double budget);

}  // namespace attnjit::runtime
