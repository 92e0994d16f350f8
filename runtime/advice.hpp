#pragma once

#include <filesystem>
#include <string>
#include <string_view>

#include "templates/signature.hpp"

// What to tell a user whose kernel is missing on a node that may not compile. `cache` is the folder
// of the store, and may be empty.
namespace attnjit::runtime {

// Ends in a shell command that makes the call's kernels.
std::string advice_for_call(const templates::Signature& call, std::string_view target,
                            const std::filesystem::path& cache);

// The same for a user's own source, which is in `record` unless that is empty.
std::string advice_for_source(const std::filesystem::path& record, std::string_view target,
                              const std::filesystem::path& cache);

}  // namespace attnjit::runtime
