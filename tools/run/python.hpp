#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "run/prewarms.hpp"
#include "support/scratch_folder.hpp"

// Our side of the job's Python processes. Theirs is python/attnjit/_startup/ and _report.py.
namespace attnjit::run {

// The folder whose sitecustomize.py starts the Python package that came with this program, in any
// environment. Empty if this program was installed without the package.
std::optional<std::filesystem::path> startup_folder();

// Sets the variables that switch attnjit on in a child process. Until a mailbox is exported too,
// each such process prints its own closing line.
void export_patch();

// What a process says once it has imported a model.
struct Notice {
  Invocation invocation;
  std::map<std::string, std::string> variables;  // those that lead to its toolchain and cache
};

// The sum over the job's processes.
struct Report {
  Words checks;  // a line for each
  bool check_failed = false;
  bool called = false;         // a call reached the library, or a patched layer
  std::string summary;         // the closing line; empty if no process had a model or a call
  std::string strict_failure;  // why --strict fails the job, if it does
  std::string details;         // a JSON object for --report, or empty
  std::string loss;            // why this may not be all that the job had to say, if so
};

// A private folder that the job's processes write to.
class Mailbox {
 public:
  Mailbox();  // throws if there is no temporary folder

  // Leads child processes here.
  void export_to_children() const;

  // Has child processes note which entries of the cache they use, in the file that this gives.
  std::filesystem::path export_usage_file() const;

  std::vector<Notice> take_notices() const;
  Report report() const;  // whatever the job has done to the folder

 private:
  ScratchFolder folder_;
};

}  // namespace attnjit::run
