#include "jobs/rows.hpp"

#include <algorithm>

#include "jobs/limits.hpp"

namespace attnjit::jobs {

bool Rows::next() {
  while (!rest_.empty()) {
    cells_.clear();
    fault_.clear();
    where_.line = next_line_;
    const std::string_view before = rest_;
    for (bool more = true; more;) {
      std::string cell = take_cell();
      if (std::ssize(cells_) == kMaxColumns) {
        fault_ = fmt::format("the row is over the limit of {} columns", kMaxColumns);
        rest_ = {};
      } else if (delimiter_ != ' ' || !cell.empty()) {
        cells_.push_back(std::move(cell));
      }
      more = rest_.starts_with(delimiter_);
      if (!rest_.empty()) rest_.remove_prefix(1);
    }
    next_line_ +=
        static_cast<int>(std::ranges::count(before.substr(0, before.size() - rest_.size()), '\n'));
    if (!fault_.empty() || !std::ranges::all_of(cells_, &std::string::empty)) return true;
  }
  return false;
}

std::string_view Rows::cell(size_t column) const {
  return column < cells_.size() ? std::string_view(cells_[column]) : "";
}

std::string Rows::take_cell() {
  std::string cell;
  rest_.remove_prefix(std::min(rest_.find_first_not_of(' '), rest_.size()));
  while (rest_.starts_with('"')) {
    const size_t close = rest_.find('"', 1);
    if (close == std::string_view::npos) {
      fault_ = "a quote is never closed";
      break;
    }
    cell += rest_.substr(1, close - 1);
    rest_.remove_prefix(close + 1);
    if (rest_.starts_with('"')) cell += '"';
  }
  const size_t end =
      std::ranges::find_if(rest_, [&](char c) { return c == delimiter_ || c == '\n'; }) -
      rest_.begin();
  cell += rest_.substr(0, end);
  rest_.remove_prefix(end);
  return std::string(trim(cell));
}

}  // namespace attnjit::jobs
