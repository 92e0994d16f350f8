#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "jobs/text.hpp"

namespace attnjit::jobs {

// Steps through the rows of CSV with any delimiter, skipping empty ones. Cells are trimmed and
// unquoted. With a space as the delimiter, a run of them is one.
class Rows {
 public:
  Rows(std::string_view text, std::string_view source, char delimiter)
      : rest_(text), delimiter_(delimiter), where_{source, 0} {}

  bool next();
  const std::vector<std::string>& cells() const { return cells_; }
  std::string_view cell(size_t column) const;  // empty past the row's end
  const Location& where() const { return where_; }
  char delimiter() const { return delimiter_; }

  // Why the row is not sound, or nothing. The delimiter may be a wrong guess, so this is no error.
  const std::string& fault() const { return fault_; }

 private:
  std::string take_cell();

  std::string_view rest_;
  char delimiter_;
  Location where_;
  int next_line_ = 1;
  std::vector<std::string> cells_;
  std::string fault_;
};

}  // namespace attnjit::jobs
