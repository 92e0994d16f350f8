#include "frame/output.hpp"

#include <rapidjson/encodings.h>
#include <rapidjson/memorystream.h>

#include <algorithm>
#include <chrono>
#include <cmath>
#include <cstdio>

#include "support/terminal.hpp"

namespace attnjit::cli {
namespace {

bool steers_terminal(char32_t code) {
  return code < 0x20 || (code >= 0x7f && code <= 0x9f) || code == 0x200e || code == 0x200f ||
         (code >= 0x2028 && code <= 0x202e) || (code >= 0x2066 && code <= 0x2069);
}

std::string escape(std::string_view text, std::string_view kept) {
  std::string result;
  while (!text.empty()) {
    const auto [code, bytes] = first_character(text);
    if (bytes > 0 && (!steers_terminal(code) || kept.find(text[0]) != std::string_view::npos)) {
      result += text.substr(0, bytes);
    } else if (bytes <= 1) {
      result += fmt::format("\\x{:02x}", static_cast<unsigned char>(text[0]));
    } else {
      result += fmt::format("\\u{:04x}", static_cast<uint32_t>(code));
    }
    text.remove_prefix(std::max<size_t>(bytes, 1));
  }
  return result;
}

// A message may hold a compiler's log, so it keeps its lines.
std::string escape_message(std::string_view text) { return escape(text, "\n\t"); }

std::string styled(std::string_view text, std::string_view style, std::FILE* stream) {
  return wants_color(stream) ? fmt::format("\x1b[{}m{}\x1b[0m", style, text) : std::string(text);
}

void write_status(std::string_view bytes) {
  std::fflush(stdout);  // keeps the order where both streams go to one log
  std::fwrite(bytes.data(), 1, bytes.size(), stderr);
}

size_t columns_of(std::string_view text) {
  return std::ranges::count_if(text, [](unsigned char c) { return (c & 0xc0) != 0x80; });
}

double now() {
  return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count();
}

}  // namespace

std::pair<char32_t, size_t> first_character(std::string_view text) {
  rapidjson::MemoryStream stream(text.data(), text.size());
  unsigned code = 0;
  if (!rapidjson::UTF8<>::Decode(stream, &code)) return {};
  return {code, stream.Tell()};
}

std::string printable(std::string_view text) { return escape(text, ""); }

void write_result(std::string_view bytes) { std::fwrite(bytes.data(), 1, bytes.size(), stdout); }

void print_text(std::string_view text) { write_result(escape_message(text) + '\n'); }

void print_status(std::string_view text) { write_status(escape_message(text) + '\n'); }

void print_warning(std::string_view text) {
  write_status(fmt::format("{} {}\n", styled("warning:", "1;33", stderr), escape_message(text)));
}

void print_error(std::string_view text) {
  write_status(fmt::format("{} {}\n", styled("error:", "1;31", stderr), escape_message(text)));
}

std::string format_bytes(uint64_t bytes) {
  if (bytes < 1024) return fmt::format("{} B", bytes);
  constexpr std::string_view kUnits[] = {"KiB", "MiB", "GiB", "TiB"};
  double size = static_cast<double>(bytes) / 1024;
  size_t unit = 0;
  for (; size >= 1024 && unit + 1 < std::size(kUnits); ++unit) size /= 1024;
  return fmt::format("{:.1f} {}", size, kUnits[unit]);
}

std::string format_seconds(double seconds) {
  if (seconds < 1) return fmt::format("{:.0f} ms", seconds * 1e3);
  if (seconds < 60) return fmt::format("{:.1f} s", seconds);
  const auto whole = std::llround(seconds);
  if (whole < 3600) return fmt::format("{} min {:02} s", whole / 60, whole % 60);
  return fmt::format("{} h {:02} min", whole / 3600, whole / 60 % 60);
}

std::string count_of(uint64_t count, std::string_view thing) {
  if (count == 1) return fmt::format("1 {}", thing);
  if (thing.ends_with("ry"))
    return fmt::format("{} {}ies", count, thing.substr(0, thing.size() - 1));
  return fmt::format("{} {}s", count, thing);
}

void Table::add(std::vector<std::string> cells) {
  for (std::string& cell : cells) cell = printable(cell);
  rows_.push_back(std::move(cells));
}

void Table::print() const {
  struct Column {
    size_t width;
    bool numeric;
  };
  std::vector<Column> columns;
  for (const std::string& heading : headings_) columns.push_back({columns_of(heading), true});
  for (const auto& row : rows_) {
    if (columns.size() < row.size()) columns.resize(row.size(), {0, false});
    for (size_t i = 0; i < row.size(); ++i) {
      const std::string& cell = row[i];
      columns[i].width = std::max(columns[i].width, columns_of(cell));
      // A key or a name such as 7cnx begins with a digit too, but has letters before any space.
      const std::string_view word = std::string_view(cell).substr(0, cell.find(' '));
      columns[i].numeric &= word.find_first_not_of("0123456789.e+-%x") == std::string_view::npos;
    }
  }
  const auto line = [&](const std::vector<std::string>& cells) {
    std::string text;
    for (size_t i = 0; i < cells.size(); ++i) {
      const std::string padding(columns[i].width - columns_of(cells[i]), ' ');
      text += columns[i].numeric ? padding + cells[i] : cells[i] + padding;
      text += "  ";
    }
    text.erase(text.find_last_not_of(' ') + 1);
    return text;
  };
  if (!headings_.empty()) write_result(styled(line(headings_), "1", stdout) + '\n');
  for (const auto& row : rows_) write_result(line(row) + '\n');
}

Progress::Progress(std::string label, uint64_t total)
    : label_(std::move(label)), total_(total), start_(now()), enabled_(is_terminal(stderr)) {}

void Progress::show(uint64_t done) {
  if (!enabled_ || total_ == 0) return;
  constexpr uint64_t kBarWidth = 24;
  const std::string bar(kBarWidth * std::min(done, total_) / total_, '=');
  std::string text = fmt::format("{} [{:{}}] {}/{}", label_, bar, kBarWidth, done, total_);
  if (done > 0 && done < total_) {
    const double each = (now() - start_) / static_cast<double>(done);
    text += fmt::format(", {} left", format_seconds(each * static_cast<double>(total_ - done)));
  }
  write_status("\r" + text.substr(0, terminal_width(stderr) - 1) + "\x1b[K");
  visible_ = true;
}

void Progress::clear() {
  if (std::exchange(visible_, false)) write_status("\r\x1b[K");
}

}  // namespace attnjit::cli
