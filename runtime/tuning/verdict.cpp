#include "runtime/tuning/verdict.hpp"

#include <algorithm>
#include <cmath>
#include <map>
#include <vector>

namespace attnjit::runtime {
namespace {

// A challenger must be faster by this factor and this time. A timed launch does not overlap its
// neighbours as others may, so the last microsecond says nothing.
constexpr double kWinningFactor = 1.01, kWinningMs = 0.001;

// A gain that may be missed where times are noisy.
constexpr double kNegligibleFactor = 1.05;

// Times are calm if over three quarters of them are this close to their median.
constexpr double kCalmDeviation = 0.08;

// In standard deviations. Chance passes the first once in 200 times and the last once in 30,000.
constexpr double kLosesIfCalm = 2.55, kWinsIfCalm = 3, kCertain = 4;

// A challenger's batches have 3, 6, 12, 24 and 48 launches. Calm times need only four of them.
constexpr int kFirstSamples = 3, kLargestBatch = 48, kEnoughIfCalm = 45, kEnough = 93;

// Counting those that found nothing to be compared with.
constexpr size_t kMostSamples = 200;

struct SampleGroup {
  std::vector<double> incumbent, challenger;
};

// Those that have both.
std::vector<SampleGroup> group_samples(std::span<const Sample> incumbent,
                                       std::span<const Sample> challenger) {
  std::map<uint64_t, SampleGroup> all;
  for (const Sample& sample : incumbent) all[sample.group].incumbent.push_back(sample.ms);
  for (const Sample& sample : challenger) all[sample.group].challenger.push_back(sample.ms);
  std::vector<SampleGroup> groups;
  for (auto& [name, group] : all) {
    if (!group.incumbent.empty() && !group.challenger.empty()) groups.push_back(std::move(group));
  }
  return groups;
}

// The Mann-Whitney statistic, summed over the groups, in standard deviations. It is positive if the
// challenger tends to be faster even when it is slowed by `factor`.
double rank_score(std::span<const SampleGroup> groups, double factor) {
  double lead = 0, variance = 0;
  for (const auto& [incumbent, challenger] : groups) {
    for (const double own : challenger) {
      for (const double other : incumbent) lead += own * factor + kWinningMs < other ? 0.5 : -0.5;
    }
    const auto m = static_cast<double>(incumbent.size());
    const auto n = static_cast<double>(challenger.size());
    variance += m * n * (m + n + 1) / 12;
  }
  return variance > 0 ? lead / std::sqrt(variance) : 0;
}

bool is_calm(std::span<const SampleGroup> groups) {
  std::vector<double> deviations;
  for (const SampleGroup& group : groups) {
    if (group.incumbent.size() < 3) continue;
    std::vector<double> times = group.incumbent;
    const double median = median_of(times);
    for (const double ms : times) deviations.push_back(std::abs(ms / median - 1));
  }
  const auto is_close = [](double deviation) { return deviation <= kCalmDeviation; };
  return 4 * std::ranges::count_if(deviations, is_close) > 3 * std::ssize(deviations);
}

// Each group's is the median over its pairs, and counts by the time that the group takes.
std::optional<double> estimate_speedup(std::span<const SampleGroup> groups) {
  double before = 0, after = 0;
  for (const auto& [incumbent, challenger] : groups) {
    std::vector<double> ratios;
    double total = 0;
    for (const double other : incumbent) {
      total += other;
      for (const double own : challenger) ratios.push_back(own / other);
    }
    before += total;
    after += total * median_of(ratios);
  }
  return after > 0 ? std::optional(before / after) : std::nullopt;
}

}  // namespace

double median_of(std::span<double> values) {
  const auto middle = values.begin() + std::ssize(values) / 2;
  std::ranges::nth_element(values, middle);
  return *middle;
}

Verdict judge(std::span<const Sample> incumbent, std::span<const Sample> challenger) {
  const std::vector<SampleGroup> groups = group_samples(incumbent, challenger);
  int compared = 0;
  for (const SampleGroup& group : groups) compared += static_cast<int>(group.challenger.size());
  const bool calm = is_calm(groups);
  const double score = rank_score(groups, kWinningFactor);

  Verdict verdict{.speedup = estimate_speedup(groups)};
  if (score >= (calm ? kWinsIfCalm : kCertain) && verdict.speedup > kWinningFactor) {
    verdict.outcome = Verdict::kWins;
  } else if (score <= -(calm ? kLosesIfCalm : kCertain) ||
             (calm && compared >= kEnoughIfCalm && verdict.speedup < kNegligibleFactor)) {
    verdict.outcome = Verdict::kLoses;
  } else if (compared >= kEnough || challenger.size() >= kMostSamples) {
    const bool gains_little = rank_score(groups, kNegligibleFactor) <= -kCertain;
    verdict.outcome = gains_little ? Verdict::kLoses : Verdict::kTooNoisy;
  } else {
    verdict.next_samples = std::min(compared + kFirstSamples, kLargestBatch);
  }
  return verdict;
}

}  // namespace attnjit::runtime
