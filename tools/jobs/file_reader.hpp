#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <set>

#include "jobs/formats.hpp"
#include "jobs/inputs.hpp"

namespace attnjit::jobs {

enum class Syntax : uint8_t { kAny, kJson, kYaml, kFasta, kA3m, kTable, kRecord };

// The syntax that a file's name promises, or nothing if it is no job file's.
std::optional<Syntax> syntax_by_name(const std::filesystem::path& path);

// Tells each file's format, and adds what it holds to `inputs`.
class FileReader {
 public:
  FileReader(const ReadOptions& options, Inputs& inputs);
  FileReader(const FileReader&) = delete;
  FileReader& operator=(const FileReader&) = delete;

  // Throws NotAJob for a file that is something else, and Error for a broken job.
  void read(const std::filesystem::path& path, bool in_folder);

 private:
  void read_document(std::string_view text, Syntax syntax, Syntax promised);
  void read_sequences(std::string_view text);
  void read_record(std::string_view text, Syntax promised);
  void add(CountedJob job, const Location& where);

  const ReadOptions& options_;
  Inputs& inputs_;
  JobFile file_;
  std::shared_ptr<const std::string> path_;  // of the current file
  std::map<std::pair<uint64_t, uint64_t>, std::shared_ptr<const Components>> dictionaries_;
  std::set<std::string> source_lines_;
  bool warned_of_fasta_ = false;
};

}  // namespace attnjit::jobs
