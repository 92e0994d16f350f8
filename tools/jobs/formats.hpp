#pragma once

#include <filesystem>
#include <optional>
#include <string_view>
#include <vector>

#include "jobs/document.hpp"
#include "jobs/job.hpp"

namespace attnjit::jobs {

// The jobs of one file.
struct JobFile {
  std::string_view model;  // the token rule of the model whose format it is; empty for plain FASTA
  std::vector<Job> jobs;
};

// Reads the JSON or YAML of OpenFold3, AlphaFold3, AlphaFold Server, Protenix or Boltz. Gives
// nothing if the document is none of these. `name` is for jobs that have none, and `folder` is
// where the paths in the file start from.
std::optional<JobFile> read_model_input(const Node& root, std::string_view name,
                                        const std::filesystem::path& folder);

// Reads Boltz's FASTA, which is one job, or plain FASTA, which is one job for each record unless
// `one_complex` is set.
JobFile read_fasta(std::string_view text, std::string_view source, std::string_view name,
                   bool one_complex);

}  // namespace attnjit::jobs
