// Decides between two tiles from the times of real launches, which differ in their work and are
// noisy in no known way. It needs only that each launch's tile was drawn at random.
#pragma once

#include <cstdint>
#include <optional>
#include <span>

namespace attnjit::runtime {

struct Sample {
  uint64_t group;  // samples compare only within one: the same batch and arguments
  double ms;
};

struct Verdict {
  enum Outcome : uint8_t { kOpen, kWins, kLoses, kTooNoisy };

  Outcome outcome = kOpen;        // of the challenger
  std::optional<double> speedup;  // an estimate of the incumbent's time over the challenger's
  int next_samples = 0;           // how many more of the challenger's to take, if it is open
};

// With so many of the incumbent's samples in each group, three can put a challenger out.
constexpr int kIncumbentSamples = 12;

Verdict judge(std::span<const Sample> incumbent, std::span<const Sample> challenger);

double median_of(std::span<double> values);  // which it reorders

}  // namespace attnjit::runtime
