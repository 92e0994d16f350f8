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

// What a process says once it has imported a model.
struct Notice {
  Invocation invocation;
  std::map<std::string, std::string> toolchain;  // the variables that lead to its PyTorch's
};

// The sum over the job's processes.
struct Report {
  Words checks;  // a line for each
  bool check_failed = false;
  bool called = false;
  std::string summary;  // the closing line; empty if no process had a model or a call
};

// A private folder that the job's processes write to.
class Mailbox {
 public:
  // Sets the variables that switch attnjit on in a child process, and lead it here.
  void export_to_children() const;

  std::vector<Notice> take_notices() const;
  Report report() const;

 private:
  ScratchFolder folder_;
};

}  // namespace attnjit::run
