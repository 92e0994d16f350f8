#pragma once

#include <filesystem>
#include <functional>
#include <string>
#include <string_view>

#include "jobs/document.hpp"
#include "jobs/inputs.hpp"

// A reader for each format of job file.
namespace attnjit::jobs {

// The file is something other than a job, as opposed to a broken job. A folder's is skipped.
// Readers throw it before they report any job.
struct NotAJob : Error {
  NotAJob(const Error& error, bool is_ambiguous) : Error(error), ambiguous(is_ambiguous) {}
  NotAJob(const Location& where, std::string_view cause, bool is_ambiguous = false)
      : Error(ErrorCode::kInvalidArgument, message_at(where, "{}", cause)),
        ambiguous(is_ambiguous) {}

  bool ambiguous;  // the user may have meant it as one, and should hear the cause
};

// The inputs as a whole are too many, so reading on is no use.
struct OverLimit : Error {
  explicit OverLimit(const std::string& message) : Error(ErrorCode::kInvalidArgument, message) {}
};

// What the files of one command share.
struct Reading {
  const ReadOptions& options;
  Inputs inputs;
  std::map<std::pair<uint64_t, uint64_t>, std::shared_ptr<const Components>> dictionaries;
  std::set<std::string> source_lines;
  bool warned_of_fasta = false;

  // Runs `read`, which reads a job or a file of them. If that is broken, notes why and goes on.
  void attempt(const std::function<void()>& read);
};

// The file that is being read. What it holds is added to the reading's inputs.
struct JobFile {
  Reading& reading;
  std::shared_ptr<const std::string> path;
  std::string source;      // how messages name it
  std::string name;        // for jobs that have none
  bool in_folder = false;  // the user did not name it, so nothing about it is guessed

  void add_job(const Job& job) const;
  void add_length(std::string_view job_name, int64_t length, const Location& where) const;
  void warn(const Location& where, std::string_view what) const;
};

enum class Syntax : uint8_t { kAny, kJson, kYaml, kFasta, kA3m, kTable, kRecord };

// The syntax that a file's name promises, or nothing if it is no job file's.
std::optional<Syntax> syntax_by_name(const std::filesystem::path& path);

// Tells the file's format, and calls its reader. Throws NotAJob for a file that is something else,
// and Error for a broken job.
void read_job_file(const std::filesystem::path& path, bool in_folder, Reading& reading);

// Throws NotAJob with a list of the formats.
[[noreturn]] void refuse_file(const JobFile& file);

// OpenFold3's JSON. Returns false if the document is not that.
bool read_queries(const Node& root, const JobFile& file);

// The JSON or YAML of AlphaFold3, AlphaFold Server, Protenix or Boltz. Returns false likewise.
bool read_complexes(const Node& root, const JobFile& file);

// Boltz's and Chai's FASTA is one job. Plain FASTA is one for each record, unless they are chains.
void read_fasta(std::string_view text, const JobFile& file);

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
