#pragma once

#include <filesystem>
#include <set>
#include <string>

#include "cache/record.hpp"
#include "jit/code.hpp"
#include "jit/request.hpp"

// Which entries of a cache one job has used, so that `attnjit run --remote` shares those and no
// other program's. Each process of the job appends to the file that kUsageVariable names.
namespace attnjit::runtime {

constexpr const char* kUsageVariable = "_ATTNJIT_USAGE";

// These do nothing without that file. An entry that cannot be noted is not shared.
void note_use(const jit::Code& code);
void note_use_of_value(const jit::Request& request, std::string_view label);

class Usage {
 public:
  explicit Usage(const std::filesystem::path& file);
  bool has(const cache::Record& record) const;

 private:
  std::set<std::string> lines_;
};

}  // namespace attnjit::runtime
