// Tables of lengths or of ColabFold's jobs, as spreadsheets save them.
#include <algorithm>

#include "jobs/formats.hpp"
#include "jobs/lengths.hpp"
#include "jobs/limits.hpp"
#include "jobs/rows.hpp"

namespace attnjit::jobs {
namespace {

using Cells = std::vector<std::string>;

bool is_one_of(std::string_view word, std::initializer_list<std::string_view> words) {
  return std::ranges::find(words, lower_case(word)) != words.end();
}

// Such as "Length (aa)", "seq_len", "numTokens" or "N residues".
bool heads_lengths(std::string_view cell) {
  if (cell.size() > 40) return false;
  std::vector<std::string> words;
  unsigned char last = 0;
  for (const unsigned char c : cell) {
    if (std::isalpha(c)) {
      if (!std::isalpha(last) || (std::isupper(c) && std::islower(last))) words.emplace_back();
      words.back() += static_cast<char>(c);
    }
    last = c;
  }
  return words.size() <= 4 && std::ranges::any_of(words, [](const std::string& word) {
           return is_one_of(word, {"length", "lengths", "len", "seqlen", "token", "tokens",
                                   "ntokens", "residues", "nres"});
         });
}

bool heads_sequences(std::string_view cell) {
  return is_one_of(cell, {"sequence", "sequences", "seq"});
}

bool heads_names(std::string_view cell) {
  return is_one_of(cell, {"id", "name", "job", "entry", "protein", "target"});
}

std::vector<size_t> columns_where(const Cells& cells, bool (*holds)(std::string_view)) {
  std::vector<size_t> columns;
  for (size_t column = 0; column < cells.size(); ++column) {
    if (holds(cells[column])) columns.push_back(column);
  }
  return columns;
}

bool is_number(std::string_view cell) { return parse_cell_number(cell).has_value(); }

bool is_comment(const Rows& rows) {
  return rows.cell(0).starts_with('#') && rows.cell(0) != "#" && !is_missing_value(rows.cell(0));
}

bool next_row(Rows& rows) {
  while (rows.next()) {
    if (!is_comment(rows)) return true;
  }
  return false;
}

// The one that splits most of the first rows.
char choose_delimiter(std::string_view text) {
  char best = ' ';
  int most = 0;
  for (const char delimiter : {'\t', ';', ','}) {
    int split_rows = 0;
    Rows rows(text, "", delimiter);
    for (int row = 0; row < 2 * kMaxTitleRows && next_row(rows); ++row) {
      split_rows += rows.cells().size() > 1;
    }
    if (split_rows <= most) continue;
    most = split_rows;
    best = delimiter;
  }
  return best;
}

// A title may speak of lengths or sequences too, so the header is the last such row before the
// jobs.
std::optional<Rows> find_header(Rows rows) {
  std::optional<Rows> header;
  for (int row = 0; row <= kMaxTitleRows && next_row(rows); ++row) {
    const Cells& cells = rows.cells();
    const bool alone = std::ranges::count(cells, "") + 1 == std::ssize(cells);
    const bool sequences = std::ranges::any_of(cells, heads_sequences);
    if (std::ranges::any_of(cells, is_number)) {
      if (header) break;
    } else if (sequences && !alone && rows.delimiter() != ' ') {
      return rows;
    } else if ((sequences && alone) || std::ranges::any_of(cells, heads_lengths)) {
      header = rows;
    }
  }
  return header;
}

struct Layout {
  Cells headings;
  size_t width = 0;
  size_t values = 0;  // the column of lengths or sequences
  std::optional<size_t> names;
  bool sequences = false;
};

Layout layout_of(const Rows& header, const JobFile& file) {
  const Cells& cells = header.cells();
  const auto has = [&](std::string_view heading) {
    return std::ranges::any_of(cells, [&](auto& cell) { return lower_case(cell) == heading; });
  };
  const auto lengths = columns_where(cells, heads_lengths);
  const auto sequences = columns_where(cells, heads_sequences);
  Layout layout{cells, cells.size()};
  layout.sequences = lengths.empty() || (has("id") && !sequences.empty());
  if (layout.sequences && !has("id")) {
    if (has("key")) throw NotAJob(header.where(), "this is an alignment for Boltz, not a job");
    if (file.in_folder) throw NotAJob(header.where(), "ColabFold's tables have an 'id' column");
  }
  const auto& columns = layout.sequences ? sequences : lengths;
  if (columns.size() > 1) {
    throw NotAJob(header.where(),
                  fmt::format("both {} and {} could be the column to read; rename or remove one",
                              quote(cells[columns[0]]), quote(cells[columns[1]])),
                  /*is_ambiguous=*/true);
  }
  layout.values = columns.front();
  for (size_t column = cells.size(); column-- > 0;) {
    const bool other = column != layout.values && !cells[column].empty() && cells[column] != "#";
    const bool named = layout.names && heads_names(cells[*layout.names]);
    if (other && (heads_names(cells[column]) || !named)) layout.names = column;
  }
  return layout;
}

// With no heading that is known, the lengths are the only column of numbers. Leaves `rows` before
// the first row of numbers.
Layout guess_layout(Rows& rows, const JobFile& file) {
  if (file.in_folder) refuse_file(file);
  Layout layout;
  Rows row = rows;
  for (int count = 0;; ++count) {
    if (count > kMaxTitleRows || !next_row(row)) refuse_file(file);
    if (std::ranges::any_of(row.cells(), is_number)) break;
    layout.headings = row.cells();
    rows = row;
  }
  layout.width = std::max(row.cells().size(), layout.headings.size());
  const Location first = row.where();
  std::vector<size_t> columns = columns_where(row.cells(), is_number);
  for (int count = 0; count < kMaxTitleRows && columns.size() > 1 && next_row(row); ++count) {
    std::erase_if(columns, [&](size_t column) {
      return !row.cell(column).empty() && !is_number(row.cell(column));
    });
  }
  if (columns.empty() || (rows.delimiter() == ' ' && layout.width > 2)) refuse_file(file);
  if (columns.size() > 1) {
    fail_at(first, "columns {} and {} both hold numbers; give the one to read the heading 'length'",
            columns[0] + 1, columns[1] + 1);
  }
  layout.values = columns.front();
  if (layout.width > 1) layout.names = layout.values == 0 ? 1 : 0;
  if (layout.values < layout.headings.size()) {
    file.warn(rows.where(), fmt::format("the column {} is read as lengths",
                                        quote(layout.headings[layout.values])));
  }
  return layout;
}

// Returns false for a row that is no job.
bool read_row(const Rows& row, const Layout& layout, const JobFile& file) {
  const Location& where = row.where();
  const std::string_view value = row.cell(layout.values);
  if (row.cells() == layout.headings) return false;  // joined files repeat it
  if (is_comment(row) &&
      (layout.sequences ? row.cells().size() != layout.width : !is_number(value))) {
    return false;
  }
  if (!row.fault().empty()) fail_at(where, "{}", row.fault());
  for (size_t column = layout.width; column < row.cells().size(); ++column) {
    if (row.cell(column).empty()) continue;
    fail_at(
        where,
        "the row has more than the table's {} columns, from {} on; quote a cell that holds '{}'",
        layout.width, quote(row.cell(column)), row.delimiter());
  }
  const std::string_view own_name = layout.names ? row.cell(*layout.names) : "";
  const std::string_view name = own_name.empty() ? file.name : own_name;
  if (layout.sequences) {
    Job job{std::string(name), where, TokenRule::kResidues};
    add_colabfold_parts(value, where, job);
    if (job.chains.empty()) fail_at(where, "{} has no sequence", quote(name));
    file.add_job(job);
    return true;
  }
  const bool missing = is_missing_value(value);
  if (missing || is_one_of(row.cell(0), {"total", "total:", "sum", "mean", "average"})) {
    file.warn(where, fmt::format("skipped {}, which {}", quote(missing ? name : row.cell(0)),
                                 missing ? "has no length" : "sums up the other rows"));
    return false;
  }
  file.add_length(name, parse_cell_length(value, where, row.delimiter() == ','), where);
  return true;
}

void read_rows(Rows rows, const Layout& layout, const JobFile& file) {
  if (!rows.fault().empty()) fail_at(rows.where(), "{}", rows.fault());
  if (!layout.sequences && file.in_folder) {
    // Prose can look like a header, but has no numbers under it.
    Rows ahead = rows;
    bool numbers = false;
    for (int row = 0; row < kMaxTitleRows && !numbers && ahead.next(); ++row) {
      numbers = is_number(ahead.cell(layout.values));
    }
    if (!numbers) {
      throw NotAJob(rows.where(),
                    fmt::format("the column {} holds no lengths", quote(rows.cell(layout.values))));
    }
  }
  bool any = false;
  while (rows.next()) {
    bool is_job = true;  // a broken one too
    file.reading.attempt([&] { is_job = read_row(rows, layout, file); });
    any |= is_job;
  }
  if (!any) throw NotAJob({file.source}, "the table has no jobs");
}

}  // namespace

void read_table(std::string_view text, const JobFile& file) {
  if (begins_like_a_list(text)) return read_list(text, 0, file);
  Rows rows(text, file.source, choose_delimiter(text));
  if (const auto header = find_header(rows)) {
    Rows first = *header;
    // Spaces part the words of a heading and the lengths of a list too.
    const bool one_column =
        header->cells().size() == 1 || (rows.delimiter() == ' ' && next_row(first) &&
                                        (first.cells().size() != header->cells().size() ||
                                         std::ranges::all_of(first.cells(), is_number)));
    if (one_column && std::ranges::any_of(header->cells(), heads_lengths))
      return read_list(text, header->where().line, file);
    return read_rows(*header, layout_of(*header, file), file);
  }
  if (Rows first = rows; next_row(first) && first.cells().size() == 1 &&
                         std::isdigit(static_cast<unsigned char>(first.cells()[0][0]))) {
    return read_list(text, 0, file);  // which says what is wrong
  }
  const Layout layout = guess_layout(rows, file);
  read_rows(rows, layout, file);
}

}  // namespace attnjit::jobs
