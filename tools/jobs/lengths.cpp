#include "jobs/lengths.hpp"

#include <algorithm>
#include <charconv>
#include <cmath>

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

// "3.12E+02", as a spreadsheet or NumPy writes it.
std::optional<int64_t> parse_scientific(std::string_view cell) {
  double value = 0;
  const auto [end, error] =
      std::from_chars(cell.data(), cell.data() + cell.size(), value, std::chars_format::scientific);
  if (error != std::errc() || end != cell.data() + cell.size() || !contains(cell, '+') ||
      std::abs(value) > 1e15 || value != std::floor(value)) {
    return std::nullopt;
  }
  return static_cast<int64_t>(value);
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

std::optional<std::string> thousands_warning(std::string_view list, bool is_cell) {
  const auto is_digits = [](std::string_view item, size_t count) {
    return item.size() == count && item.find_first_not_of("0123456789") == std::string_view::npos;
  };
  const auto items = split(list, ",; \t\n\"");
  for (size_t i = 1; i < items.size(); ++i) {
    const std::string_view both =
        list.substr(items[i - 1].data() - list.data(), items[i - 1].size() + 1 + items[i].size());
    const bool leads = is_digits(items[i - 1], 1) || (is_cell && is_digits(items[i - 1], 2));
    const char mark = both[items[i - 1].size()];
    if (leads && is_digits(items[i], 3) && (mark == ',' || mark == ' ')) {
      return fmt::format("{} is read as two lengths; for one, write {}{}", quote(both),
                         items[i - 1], items[i]);
    }
  }
  return std::nullopt;
}

std::optional<int64_t> parse_cell_number(std::string_view cell) {
  for (const std::string_view zeros : {".0", ",0", ".00", ",00"}) {
    if (cell.ends_with(zeros)) cell.remove_suffix(zeros.size());
  }
  if (const auto plain = parse_whole_number(cell)) return plain;
  if (const auto scientific = parse_scientific(cell)) return scientific;
  // A length is whole, so a mark before its last three digits parts the thousands.
  const size_t lead = cell.find_first_not_of("0123456789");
  if (lead == 0 || lead > 3 || cell.size() < lead + 4 || cell[0] == '0') return std::nullopt;
  const std::string_view mark = cell.substr(lead, cell.size() - lead - 3);
  const bool is_mark = mark == "," || mark == "." || mark == "'" || mark == "\u2019" ||
                       leading_space(mark) == mark.size();
  if (!is_mark) return std::nullopt;
  return parse_whole_number(std::string(cell.substr(0, lead)).append(cell.substr(cell.size() - 3)));
}

int parse_cell_length(std::string_view cell, const Location& where, bool in_csv) {
  const auto number = parse_cell_number(cell);
  if (!number) fail_at(where, "{} is not a length, such as 76", quote(cell));
  if (cell.ends_with(".000") || (cell.ends_with(",000") && !in_csv)) {
    fail_at(where, "{} could be {} or {}; write lengths with digits alone", quote(cell),
            *number / 1000, *number);
  }
  const std::string digits = std::to_string(*number);
  // The digits before the exponent have a point among them.
  if (const size_t exponent = cell.find_first_of("eE"); exponent <= digits.size()) {
    fail_at(where, "{} may have been rounded; write lengths with all their digits", quote(cell));
  }
  return parse_length(digits, cell, where);
}

bool is_missing_value(std::string_view cell) {
  // Spreadsheets translate their errors, but keep this form.
  if (cell.starts_with('#') && (cell.ends_with('!') || cell.ends_with('?'))) {
    return !contains(cell, ' ') && cell == upper_case(cell);
  }
  constexpr std::string_view kWords[] = {"",    "-",   "na",   "n/a", "#n/a",
                                         "#nv", "nan", "null", "none"};
  return std::ranges::count(kWords, lower_case(cell)) > 0;
}

}  // namespace attnjit::jobs
