#pragma once

#include <fmt/format.h>

#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

// Results go to stdout; progress, warnings and errors go to stderr. All but write_result() escape
// what a terminal would act on, so text from a file may be passed as it is.
namespace attnjit::cli {

// The first character of a text that is not empty, and its bytes: 0 if it is not well-formed UTF-8.
std::pair<char32_t, size_t> first_character(std::string_view text);

// The text with control characters (newlines too), direction overrides and bytes that are not
// UTF-8 spelled as \x1b or \u202e.
std::string printable(std::string_view text);

// Writes bytes to stdout unchanged. main() fails the command if stdout could not take them.
void write_result(std::string_view bytes);

void print_text(std::string_view text);     // to stdout, with a newline
void print_status(std::string_view text);   // to stderr, with a newline
void print_warning(std::string_view text);  // "warning: ..."
void print_error(std::string_view text);    // "error: ..."

template <typename... Args>
void print_line(fmt::format_string<Args...> format, Args&&... args) {
  print_text(fmt::format(format, std::forward<Args>(args)...));
}

std::string format_bytes(uint64_t bytes);                      // "512 B", "1.5 MiB"
std::string format_seconds(double seconds);                    // "12 ms", "3.4 s", "2 min 05 s"
std::string count_of(uint64_t count, std::string_view thing);  // "1 kernel", "2 kernels"

// Aligned columns on stdout. A column of numbers, with or without units, is aligned to the right.
class Table {
 public:
  // With no headings, the rows are a list of names and values, and all align to the left.
  explicit Table(std::vector<std::string> headings = {}) : headings_(std::move(headings)) {}
  void add(std::vector<std::string> cells);
  void print() const;

 private:
  std::vector<std::string> headings_;
  std::vector<std::vector<std::string>> rows_;
};

// A progress bar on stderr if that is a terminal, else nothing. Not thread-safe.
class Progress {
 public:
  Progress(std::string label, uint64_t total);
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;
  ~Progress() { clear(); }

  void show(uint64_t done);
  void clear();  // before printing anything else

 private:
  std::string label_;
  uint64_t total_;
  double start_;
  bool enabled_;
  bool visible_ = false;
};

}  // namespace attnjit::cli
