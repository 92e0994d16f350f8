#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "jit/jit.hpp"
#include "prewarm/sources.hpp"
#include "templates/variant.hpp"

namespace attnjit::prewarm {

// What became of the kernels. One that is in none of the counts is still missing.
struct Tally {
  int64_t cached = 0;
  int64_t compiled = 0;
  int64_t failed = 0;
};

// Called on any thread.
struct Listener {
  std::function<void(int64_t done)> progress;
  std::function<void(std::string_view message)> warning, failure;
};

// Compiles and stores the kernels, then the sources. It returns early if `jit` is cancelled, and
// throws if the cache cannot take one.
Tally warm(jit::Jit& jit, const std::vector<templates::Variant>& kernels, const Sources& sources,
           int threads, const Listener& listener);

// Whether a kernel that has a tuned tile counts as cached with its built-in one, as it does for a
// job.
enum class Tiles { kTuned, kAny };

// The kernels that the cache lacks.
std::vector<templates::Variant> find_missing(jit::Jit& jit,
                                             const std::vector<templates::Variant>& kernels,
                                             Tiles wanted);

// Why this node cannot tell whether a platform's kernels are cached, or nothing if it can.
std::optional<std::string> why_unknown(jit::Jit& jit, jit::Platform platform);

struct Estimate {
  double seconds = 0;
  int64_t bytes = 0;  // in the cache or a bundle
};

// A rough cost of compiling the kernels, from averages.
Estimate estimate(const std::vector<templates::Variant>& kernels, int threads);

}  // namespace attnjit::prewarm
