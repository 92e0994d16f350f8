#pragma once

#include <filesystem>
#include <optional>
#include <vector>

#include "jit/request.hpp"

namespace attnjit::jit {

// The text of a source file, or of stdin for "-". Throws Error(kInvalidArgument).
std::string read_source(const std::filesystem::path& path);

struct SearchPath {
  std::optional<std::filesystem::path> source_file;  // its folder serves quoted includes
  std::vector<std::filesystem::path> folders;        // as -I; after the request's own headers
};

// Adds to a user's request every file that it may include, since the compiler sees no others. What
// is not found is left for the compiler to judge. Where the folders lie does not enter the request.
void gather_headers(Request& request, const SearchPath& search);

}  // namespace attnjit::jit
