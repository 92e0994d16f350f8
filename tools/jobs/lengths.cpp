#include "jobs/lengths.hpp"

#include <algorithm>

#include "jobs/limits.hpp"

namespace attnjit::jobs {
namespace {

int parse_length(std::string_view number, std::string_view item, const Location& where) {
  const auto value = parse_whole_number(number);
  if (!value) {
    fail_at(where, "{} is not a length, such as 76, or a range, such as 256..1024:64", quote(item));
  }
  if (*value < 1 || *value > kMaxTokens) {
    fail_at(where, "{} is out of range: lengths and steps are from 1 to the limit of {}",
            quote(item), kMaxTokens);
  }
  return static_cast<int>(*value);
}

void add_item(std::string_view item, const Location& where, std::vector<int>& lengths) {
  const size_t dots = item.find("..");
  const int first = parse_length(item.substr(0, dots), item, where);
  int last = first;
  int step = 1;
  if (dots != std::string_view::npos) {
    const std::string_view tail = item.substr(dots + 2);
    const size_t colon = tail.find(':');
    last = parse_length(tail.substr(0, colon), item, where);
    if (colon != std::string_view::npos) step = parse_length(tail.substr(colon + 1), item, where);
    if (last < first) fail_at(where, "the range {} ends before it begins", quote(item));
  }
  if ((last - first) / step >= kMaxLengths) {
    fail_at(where, "{} is over the limit of {} lengths", quote(item), kMaxLengths);
  }
  if (std::ssize(lengths) >= kMaxJobs) fail_at(where, "over the limit of {} jobs", kMaxJobs);
  for (int length = first; length <= last; length += step) lengths.push_back(length);
}

}  // namespace

std::vector<int> parse_lengths(std::string_view text, const Location& where) {
  std::vector<int> lengths;
  std::string_view rest = text;
  for (size_t end = 0; end != std::string_view::npos; rest.remove_prefix(end + 1)) {
    end = rest.find_first_of(",; \t\n\"");
    const std::string_view item = trim(rest.substr(0, end));
    if (item.empty()) continue;
    if (!lengths.empty() && item.size() == 3 && item[0] == '0') {
      fail_at(where, "{} seems to have a thousands separator; write lengths without one",
              quote(text));
    }
    add_item(item, where, lengths);
  }
  return lengths;
}

std::vector<int> parse_buckets(std::string_view text, const Location& where) {
  if (lower_case(text) == "alphafold3") text = "128..512:128,768..1536:256,2048..5120:512";
  std::vector<int> buckets = parse_lengths(text, where);
  std::ranges::sort(buckets);
  return buckets;
}

int pad_to_bucket(int tokens, const std::vector<int>& buckets) {
  const auto bucket = std::ranges::lower_bound(buckets, tokens);
  return bucket == buckets.end() ? tokens : *bucket;
}

}  // namespace attnjit::jobs
