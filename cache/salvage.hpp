#pragma once

#include <filesystem>

#include "cache/record.hpp"

namespace attnjit::cache {

// Visits every sound record in a damaged store and its log, perhaps more than once.
//
// SQLite gives up on a file whose header, schema or upper tree is damaged, or whose end is missing.
// This reads the leaf pages directly and trusts nothing but the records' own checksums.
void salvage_records(const std::filesystem::path& database, const Visit& visit);

}  // namespace attnjit::cache
