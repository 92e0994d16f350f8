#include "prewarm/plan.hpp"

#include <algorithm>
#include <map>

#include "jobs/lengths.hpp"
#include "jobs/limits.hpp"

namespace attnjit::prewarm {
namespace {

using jobs::TokenRule;

// By the model whose format their jobs have, if any.
using LengthsByModel = std::map<std::optional<TokenRule>, std::set<int>>;

jobs::Inputs read_files(const JobSources& sources, const std::vector<presets::Preset>& named) {
  jobs::ReadOptions read{.recursive = sources.recursive};
  if (!sources.token_rule.empty()) {
    read.rules = {jobs::parse_token_rule(sources.token_rule, {"--token-rule"})};
  } else if (!named.empty() && named.front().token_rule) {
    for (const presets::Preset& preset : named) {
      if (preset.token_rule) read.rules.push_back(*preset.token_rule);
    }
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

templates::Signature parse_call(const std::string& line) try {
  return templates::parse_signature(line);
} catch (const Error& error) {
  jobs::fail_at({"--call"}, "{}", error.what());
}

void add_notes_of_jobs(Plan& plan) {
  constexpr size_t kShown = 50;
  size_t left_out = plan.warnings.size() - std::min(plan.warnings.size(), kShown);
  plan.warnings.resize(plan.warnings.size() - left_out);
  size_t notes = 0;
  for (const jobs::CountedJob& job : plan.jobs) {
    for (const std::string& note : job.count.notes.lines) {
      if (++notes > kShown) {
        ++left_out;
      } else if (job.count.notes.exact) {
        plan.warnings.push_back(fmt::format("in {}: {}", jobs::quote(job.name), note));
      } else {
        plan.warnings.push_back(
            fmt::format("the count of {} may not be exact: {}", jobs::quote(job.name), note));
      }
    }
  }
  if (left_out == 0) return;
  plan.warnings.push_back(fmt::format("and {} more; --json has the notes of each job", left_out));
}

void check_thousands(std::string_view option, std::string_view list, Plan& plan) {
  if (const auto warning = jobs::thousands_warning(list)) {
    plan.warnings.push_back(fmt::format("{}: {}", option, *warning));
  }
}

LengthsByModel collect_lengths(const JobSources& sources, Plan& plan) {
  LengthsByModel lengths;
  for (const jobs::CountedJob& job : plan.jobs) {
    std::set<int>& own = lengths[job.model];
    if (job.count.tokens > 0) own.insert(static_cast<int>(job.count.tokens));
  }
  for (const std::string& text : sources.lengths) {
    const std::vector<int> given = jobs::parse_lengths(text, {"--lengths"});
    if (given.empty()) jobs::fail_at({"--lengths"}, "the value is empty");
    check_thousands("--lengths", text, plan);
    lengths[{}].insert(given.begin(), given.end());
  }
  return lengths;
}

std::set<int> all_of(const LengthsByModel& lengths) {
  std::set<int> all;
  for (const auto& [model, own] : lengths) all.insert(own.begin(), own.end());
  return all;
}

std::set<int> padded(const std::set<int>& lengths, const jobs::Buckets& buckets) {
  std::set<int> result;
  for (const int length : lengths) {
    const std::vector<int> own = buckets.lengths_for(length);
    result.insert(own.begin(), own.end());
  }
  return result;
}

// ColabFold gives all of a run to its multimer model if one job is a complex, and pads none then.
// Bare lengths say nothing of that, and are taken as they are.
bool colabfold_pads(const JobSources& sources, const Plan& plan) {
  if (plan.jobs.empty() || !sources.lengths.empty()) return false;
  return std::ranges::all_of(plan.jobs, [](const jobs::CountedJob& job) {
    return job.count.is_one_chain || (job.model && job.model != TokenRule::kResidues);
  });
}

// Where the user names no buckets, each model pads its own jobs as its preset says.
void pad_by_presets(const JobSources& sources, Plan& plan) {
  const bool pads_by_jobs = colabfold_pads(sources, plan);
  plan.lengths.clear();
  for (ModelLengths& model : plan.models) {
    const jobs::Buckets& own = model.preset.buckets;
    const jobs::Buckets buckets = pads_by_jobs ? own.for_jobs(model.lengths) : own;
    model.lengths = padded(model.lengths, buckets);
    plan.lengths.insert(model.lengths.begin(), model.lengths.end());
    if (plan.models.size() == 1) plan.buckets = buckets;
  }
}

std::string preset_for(TokenRule model) {
  if (jobs::same_model(model, TokenRule::kBoltz2)) return "boltz";
  if (model == TokenRule::kProtenix) return "protenix";
  if (model == TokenRule::kAlphaFold3) return "alphafold3";
  return model == TokenRule::kResidues ? "alphafold2" : "openfold3";
}

std::vector<ModelLengths> models_by_format(const LengthsByModel& lengths) {
  std::map<std::string, std::set<int>> by_preset;
  for (const auto& [model, own] : lengths) {
    if (model) by_preset[preset_for(*model)].insert(own.begin(), own.end());
  }
  if (by_preset.empty()) by_preset[preset_for(TokenRule::kOpenFold3)];
  std::vector<ModelLengths> models;
  for (auto& [name, own] : by_preset) {
    if (const auto any = lengths.find({}); any != lengths.end()) {
      own.insert(any->second.begin(), any->second.end());
    }
    models.push_back({presets::load(name), std::move(own)});
  }
  return models;
}

// A job that no preset is for goes to all, and a preset that is for no model takes every job.
std::vector<ModelLengths> named_models(const std::vector<presets::Preset>& named,
                                       const LengthsByModel& lengths) {
  std::vector<ModelLengths> models;
  models.reserve(named.size());
  for (const presets::Preset& preset : named) models.push_back({preset});
  for (const auto& [model, own] : lengths) {
    const auto is_own = [&model = model](const presets::Preset& preset) {
      return model && preset.token_rule && jobs::same_model(*model, *preset.token_rule);
    };
    const bool to_all = std::ranges::none_of(named, is_own);
    for (ModelLengths& each : models) {
      if (to_all || !each.preset.token_rule || is_own(each.preset)) {
        each.lengths.insert(own.begin(), own.end());
      }
    }
  }
  return models;
}

}  // namespace

std::vector<int> Plan::lengths_of(const jobs::CountedJob& job) const {
  return buckets.lengths_for(static_cast<int>(job.count.tokens));
}

Plan make_plan(const JobSources& sources, const std::vector<presets::Preset>& named) {
  Plan plan{read_files(sources, named)};
  for (const std::string& line : sources.calls) plan.calls.push_back(parse_call(line));
  add_notes_of_jobs(plan);
  check_thousands("--buckets", sources.buckets, plan);
  LengthsByModel lengths = collect_lengths(sources, plan);
  plan.buckets = jobs::parse_buckets(sources.buckets, {"--buckets"}).for_jobs(all_of(lengths));
  const std::set<int>& buckets = plan.buckets.lengths;
  for (auto& [model, own] : lengths) own = padded(own, plan.buckets);
  if (sources.files.empty() && sources.lengths.empty()) {
    lengths[{}].insert(buckets.begin(), buckets.end());
  }
  plan.lengths = all_of(lengths);
  if (plan.lengths.empty()) {
    // A record says all that its job needs.
    if (named.empty() && !(plan.calls.empty() && plan.source_lines.empty())) return plan;
    for (const auto& preset : named)
      plan.lengths.insert(preset.lengths.begin(), preset.lengths.end());
    lengths[{}] = plan.lengths;
  } else if (!buckets.empty() && *plan.lengths.rbegin() > *buckets.rbegin()) {
    plan.warnings.push_back(
        fmt::format("lengths above the last bucket, {}, are not padded", *buckets.rbegin()));
  }
  if (std::ssize(plan.lengths) > jobs::kMaxLengths) {
    fail(ErrorCode::kUnsupported, "{} different lengths are over the limit of {}; try --buckets",
         plan.lengths.size(), jobs::kMaxLengths);
  }
  plan.models = named.empty() ? models_by_format(lengths) : named_models(named, lengths);
  if (sources.buckets.empty()) pad_by_presets(sources, plan);
  return plan;
}

}  // namespace attnjit::prewarm
