#pragma once

#include <map>
#include <set>
#include <string>
#include <string_view>

#include "jit/request.hpp"

// Users' own sources as lines of a record; docs/internals/formats.md defines them.
namespace attnjit::runtime {

// The lines for a request of user_request(), without those whose digest is in `written`, which
// gains the others.
std::string source_lines(const jit::Request& request, std::set<cache::Key>& written);

// Both methods throw Error(kInvalidArgument) for a damaged line.
class SourceReader {
 public:
  // Notes a `text` line. False if the line is of another kind.
  bool add_text(std::string_view line);

  // The request of a `source` line, whose texts must have been added. It is ready for for_target(),
  // and `target` is the one that was recorded, with its features.
  jit::Request read(std::string_view line) const;

 private:
  std::map<std::string, std::string, std::less<>> texts_;  // by digest
};

}  // namespace attnjit::runtime
