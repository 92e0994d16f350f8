#pragma once

#include <optional>
#include <string>
#include <vector>

#include "jobs/tokens.hpp"
#include "templates/signature.hpp"

namespace attnjit::jobs {

// What the records of a plain FASTA file are. Models disagree, so kUnstated gives a note.
enum class FastaRecords : uint8_t { kUnstated, kJobs, kChains };

struct ReadOptions {
  std::optional<TokenRule> rule;  // if unset, the rule of the model whose format a file has
  bool rule_is_default = false;  // the user did not choose it, so another model's file gives a note
  Components dictionary;
  FastaRecords fasta = FastaRecords::kUnstated;
};

struct CountedJob {
  std::string name;
  std::string file;
  TokenCount count;
};

struct Inputs {
  std::vector<CountedJob> jobs;
  std::vector<templates::Signature> recorded;  // from files that a running job recorded
  std::vector<std::string> notes;              // for the user: what was skipped or assumed
};

// Reads job files, lists of lengths, records and folders of these. The content decides the format.
// Throws kInvalidArgument with the file, the line and the cause.
Inputs read_inputs(const std::vector<std::string>& paths, const ReadOptions& options);

}  // namespace attnjit::jobs
