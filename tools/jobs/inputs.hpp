#pragma once

#include <deque>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "jobs/tokens.hpp"
#include "templates/signature.hpp"

namespace attnjit::jobs {

// What the records of a plain FASTA file are. Models disagree, so kUnstated gives a warning.
enum class FastaRecords : uint8_t { kUnstated, kJobs, kChains };

struct ReadOptions {
  // The rules that the user asks for. A job takes the one of its own model, or else the first. With
  // none, it takes its own model's.
  std::vector<TokenRule> rules;
  Components dictionary;
  FastaRecords fasta = FastaRecords::kUnstated;
  std::optional<bool> recursive;  // if unset, subfolders are searched only as Protenix does it
};

struct CountedJob {
  std::string name;
  std::shared_ptr<const std::string> file;
  TokenCount count;
  std::optional<TokenRule> model;  // as in Job
};

struct Inputs {
  std::deque<CountedJob> jobs;
  std::vector<templates::Signature> calls;  // from files that a running job recorded
  std::vector<std::string> source_lines;  // those files' lines about users' own sources, each once
  std::vector<std::string> warnings;      // what was skipped or assumed
  std::vector<std::string> failures;      // each broken job's file, line and cause
};

// Reads job files, lists of lengths, records and folders of these. The content decides the format.
// A broken job stops no other, as in the models. Throws kInvalidArgument, with the file, the line
// and the cause, if all are broken or the inputs are over a limit.
Inputs read_inputs(const std::vector<std::string>& paths, const ReadOptions& options);

}  // namespace attnjit::jobs
