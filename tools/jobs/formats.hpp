#pragma once

#include <filesystem>
#include <functional>
#include <string>
#include <string_view>

#include "jobs/document.hpp"
#include "jobs/job.hpp"

// A reader for each format of job file.
namespace attnjit::jobs {

// The file is something other than a job, as opposed to a broken job. A folder's is skipped.
// Readers throw it before they report any job.
struct NotAJob : Error {
  NotAJob(const Error& error, bool is_ambiguous) : Error(error), ambiguous(is_ambiguous) {}
  NotAJob(const Location& where, std::string_view cause, bool is_ambiguous = false)
      : Error(ErrorCode::kInvalidArgument, fmt::format("{}: {}", to_string(where), cause)),
        ambiguous(is_ambiguous) {}

  bool ambiguous;  // the user may have meant it as one, and should hear the cause
};

// The file that is being read, and where its contents go.
struct JobFile {
  std::filesystem::path path;
  std::string source;      // how messages name it
  std::string name;        // for jobs that have none
  bool in_folder = false;  // the user did not name it, so nothing about it is guessed
  std::function<void(const Job&)> add_job;
  std::function<void(std::string_view name, int64_t length, const Location&)> add_length;
  std::function<void(const Location&, std::string_view)> warn;
  std::function<std::shared_ptr<const Components>(const std::filesystem::path&)> load_dictionary;
};

// Throws NotAJob with a list of the formats.
[[noreturn]] void refuse_file(const JobFile& file);

// OpenFold3's JSON. Returns false if the document is not that.
bool read_queries(const Node& root, const JobFile& file);

// The JSON or YAML of AlphaFold3, AlphaFold Server, Protenix or Boltz. Returns false likewise.
bool read_complexes(const Node& root, const JobFile& file);

// Boltz's and Chai's FASTA is one job. Plain FASTA is one for each record, unless `one_complex`.
// Returns the number of jobs.
int64_t read_fasta(std::string_view text, const JobFile& file, bool one_complex);

// Adds the chains of ColabFold's "PROTEIN:PROTEIN:ccd|ATP|2". Its lines are numbered from `where`.
void add_colabfold_parts(std::string_view text, const Location& where, Job& job);

// An alignment is one job, of its first sequence.
bool begins_like_a3m(std::string_view text);
void read_a3m(std::string_view text, const JobFile& file);

// The lengths and ranges on the lines after `header_line`, which is 0 if there is no heading.
bool begins_like_a_list(std::string_view text);
void read_list(std::string_view text, int header_line, const JobFile& file);

// A list of lengths, or a spreadsheet's table of lengths or sequences.
void read_table(std::string_view text, const JobFile& file);

}  // namespace attnjit::jobs
