#pragma once

#include <cstdint>

// docs/internals/job-readers.md states these. Sizes are after decompression.
namespace attnjit::jobs {

constexpr int64_t kMaxFileBytes = 512 << 20;  // AlphaFold3 files may hold whole alignments
constexpr int64_t kMaxYamlBytes = 1 << 20;
constexpr int64_t kMaxDictionaryBytes = int64_t{2} << 30;
constexpr int64_t kMaxExpansion = 250;  // of gzip, once it has given kFreeExpansionBytes
constexpr int64_t kFreeExpansionBytes = 32 << 20;
constexpr int kMaxNesting = 64;
constexpr int64_t kMaxValues = 2'000'000;  // in one file, with its aliases written out
constexpr int kMaxAliases = 10'000;
constexpr int64_t kAlignmentBytes = 1 << 20;  // read of an a3m file
constexpr int64_t kMaxColumns = 16'384;
constexpr int kMaxTitleRows = 20;  // above a table's header
constexpr int64_t kMaxJobs = 1'000'000;
constexpr int64_t kMaxBrokenJobs = 100'000;
constexpr int64_t kMaxRecordedCalls = 100'000;  // different ones
constexpr int64_t kMaxLengths = 10'000;         // different ones, in one run
constexpr int64_t kMaxTokens = 100'000;         // in one job

}  // namespace attnjit::jobs
