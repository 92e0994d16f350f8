// Lists of lengths and ranges, any number to a line, and a spreadsheet's single column.
#include "jobs/formats.hpp"
#include "jobs/lengths.hpp"

namespace attnjit::jobs {
namespace {

std::string_view uncommented(const Lines& lines) {
  return trim(lines.text().substr(0, lines.text().find('#')));
}

std::vector<int> lengths_on(const Lines& lines) {
  const std::string_view line = uncommented(lines);
  // A spreadsheet quotes a cell that has a thousands separator.
  if (line.size() == 7 && line.starts_with('"') && line.ends_with('"') && line[2] == ',') {
    return {parse_cell_length(line.substr(1, 5), lines.where(), /*in_csv=*/true)};
  }
  if (contains(line, '+') && parse_cell_number(line))
    return {parse_cell_length(line, lines.where(), /*in_csv=*/false)};
  return parse_lengths(line, lines.where());
}

}  // namespace

bool begins_like_a_list(std::string_view text) {
  Lines lines(text, "");
  try {
    return lines.next() && !lengths_on(lines).empty();
  } catch (const Error&) {
    return false;
  }
}

void read_list(std::string_view text, int header_line, const JobFile& file) {
  int64_t rows = 0;
  size_t columns = 0;  // while every row has as many
  for (Lines lines(text, file.source); lines.next_with_comments();) {
    if (lines.where().line <= header_line) continue;
    if (is_missing_value(lines.text())) {
      file.warn(lines.where(), fmt::format("skipped {}, which is no length", quote(lines.text())));
      continue;
    }
    std::vector<int> lengths;
    try {
      lengths = lengths_on(lines);
    } catch (const Error& error) {
      if (rows == 0) throw NotAJob(error, /*is_ambiguous=*/header_line > 0);
      throw;
    }
    if (lengths.empty()) continue;
    for (const int length : lengths) file.add_length(file.name, length, lines.where());
    const std::string_view line = uncommented(lines);
    if (lengths.size() > 1) {
      const bool is_cell = lengths.size() == 2 && (header_line > 0 || line.starts_with('"'));
      if (const auto warning = thousands_warning(line, is_cell)) file.warn(lines.where(), *warning);
    }
    const bool ranges = contains(line, "..");
    columns = !ranges && (rows == 0 || columns == lengths.size()) ? lengths.size() : 0;
    ++rows;
  }
  if (rows == 0) throw NotAJob({file.source}, "the list has no lengths");
  if (rows > 1 && columns > 1) {
    file.warn({file.source}, fmt::format("all {} columns are read as lengths; if only one is, give "
                                         "it the heading 'length'",
                                         columns));
  }
}

}  // namespace attnjit::jobs
