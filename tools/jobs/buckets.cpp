#include "jobs/buckets.hpp"

#include <algorithm>

#include "jobs/lengths.hpp"
#include "jobs/limits.hpp"

namespace attnjit::jobs {
namespace {

std::set<int> parse_set(std::string_view text, const Location& where) {
  const std::vector<int> lengths = parse_lengths(text, where);
  return {lengths.begin(), lengths.end()};
}

// Its main branch has added 128 and 384 to those of version 3.0.4.
Buckets alphafold3_buckets() {
  return {parse_set("128..512:128,768..1536:256,2048..5120:512", {}), {128, 384}};
}

Buckets colabfold_buckets(std::string_view padding, const Location& where) {
  const std::optional<int64_t> more = parse_whole_number(padding);
  if (!more || *more < 0 || *more > kMaxTokens) {
    fail_at(where, "ColabFold's padding is a number from 0 to {}, not {}", kMaxTokens,
            quote(padding));
  }
  return {.colabfold_padding = static_cast<int>(*more)};
}

}  // namespace

// ColabFold takes its jobs from short to long, and compiles anew when one outgrows the last length.
Buckets Buckets::for_jobs(const std::set<int>& jobs) const {
  if (!colabfold_padding) return *this;
  std::set<int> padded;
  for (const int length : jobs) {
    if (!padded.empty() && length <= *padded.rbegin()) continue;
    padded.insert(std::min(length + *colabfold_padding, *jobs.rbegin()));
  }
  return {padded};
}

std::vector<int> Buckets::lengths_for(int tokens) const {
  std::vector<int> padded;
  for (auto bucket = lengths.lower_bound(tokens); bucket != lengths.end(); ++bucket) {
    padded.push_back(*bucket);
    if (!optional.contains(*bucket)) return padded;
  }
  padded.push_back(tokens);
  return padded;
}

Buckets parse_buckets(std::string_view text, const Location& where) {
  if (const size_t colon = text.find(':'); lower_case(text.substr(0, colon)) == "colabfold") {
    return colabfold_buckets(colon == text.npos ? "10" : text.substr(colon + 1), where);
  }
  if (lower_case(text) == "alphafold3") return alphafold3_buckets();
  return {parse_set(text, where)};
}

}  // namespace attnjit::jobs
