#pragma once

#include <filesystem>
#include <string>
#include <string_view>

#include "run/supervisor.hpp"

namespace attnjit::run {

// The JSON file of --report.
class ReportFile {
 public:
  // Writes nothing yet. Throws Error(kInvalidArgument) if `name` cannot be written.
  explicit ReportFile(const std::string& name);

  // `status` is the one that `run` ends with.
  void write(const Outcome& outcome, int status, std::string_view version) const;

 private:
  std::filesystem::path path_;
};

}  // namespace attnjit::run
