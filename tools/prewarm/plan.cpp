#include "prewarm/plan.hpp"

#include "jobs/lengths.hpp"
#include "jobs/limits.hpp"

namespace attnjit::prewarm {
namespace {

jobs::Inputs read_files(const JobSources& sources, const presets::Preset& preset, bool named) {
  jobs::ReadOptions read;
  if (!sources.token_rule.empty()) {
    read.rule = jobs::parse_token_rule(sources.token_rule, {"--token-rule"});
  } else {
    read.rule = preset.token_rule;
    read.rule_is_default = !named;
  }
  for (const std::string& path : sources.dictionaries) {
    jobs::Components later = jobs::read_components(path);
    later.merge(read.dictionary);
    read.dictionary = std::move(later);
  }
  if (!sources.fasta.empty()) {
    read.fasta = sources.fasta == "jobs" ? jobs::FastaRecords::kJobs : jobs::FastaRecords::kChains;
  }
  return jobs::read_inputs(sources.files, read);
}

std::set<int> choose_lengths(const JobSources& sources, Plan& plan) {
  std::set<int> lengths;
  for (const jobs::CountedJob& job : plan.jobs) {
    if (job.count.tokens > 0) lengths.insert(plan.length_of(job));
  }
  for (const std::string& text : sources.lengths) {
    const std::vector<int> given = jobs::parse_lengths(text, {"--lengths"});
    if (given.empty()) fail(ErrorCode::kInvalidArgument, "--lengths is empty");
    for (const int length : given) lengths.insert(jobs::pad_to_bucket(length, plan.buckets));
  }
  if (sources.files.empty() && sources.lengths.empty()) {
    lengths.insert(plan.buckets.begin(), plan.buckets.end());
  } else if (!plan.buckets.empty() && !lengths.empty() && *lengths.rbegin() > plan.buckets.back()) {
    plan.warnings.push_back(
        fmt::format("lengths above the last bucket, {}, are not padded", plan.buckets.back()));
  }
  return lengths;
}

}  // namespace

int Plan::length_of(const jobs::CountedJob& job) const {
  return jobs::pad_to_bucket(static_cast<int>(job.count.tokens), buckets);
}

Plan make_plan(const JobSources& sources, std::vector<presets::Preset>& presets, bool named) {
  auto [counted, recorded, notes] = read_files(sources, presets.front(), named);
  Plan plan{std::move(counted),
            jobs::parse_buckets(sources.buckets, {"--buckets"}),
            {},
            std::move(recorded),
            std::move(notes)};
  for (const jobs::CountedJob& job : plan.jobs) {
    for (const std::string& doubt : job.count.doubts) {
      plan.warnings.push_back(
          fmt::format("the count of {} may not be exact: {}", jobs::quote(job.name), doubt));
    }
  }
  plan.lengths = choose_lengths(sources, plan);
  if (plan.lengths.empty() && !plan.calls.empty() && !named) {
    presets.clear();  // a record says all that its job needs
  } else if (plan.lengths.empty()) {
    for (const auto& preset : presets)
      plan.lengths.insert(preset.lengths.begin(), preset.lengths.end());
  }
  if (std::ssize(plan.lengths) > jobs::kMaxLengths) {
    fail(ErrorCode::kUnsupported, "{} different lengths are over the limit of {}; try --buckets",
         plan.lengths.size(), jobs::kMaxLengths);
  }
  return plan;
}

}  // namespace attnjit::prewarm
