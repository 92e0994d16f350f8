#pragma once

#include <cctype>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "support/error.hpp"

namespace attnjit::jobs {

// A place in the user's input. `source` names a file or an option, and outlives the Location.
struct Location {
  std::string_view source;
  int line = 0;  // from 1; 0 for the whole source
};

std::string to_string(const Location& where);  // "job.json:12"

template <typename... Args>
std::string message_at(const Location& where, fmt::format_string<Args...> format, Args&&... args) {
  return to_string(where) + ": " + fmt::format(format, std::forward<Args>(args)...);
}

template <typename... Args>
[[noreturn]] void fail_at(const Location& where, fmt::format_string<Args...> format,
                          Args&&... args) {
  throw Error(ErrorCode::kInvalidArgument, message_at(where, format, std::forward<Args>(args)...));
}

// Passes a file's bytes to `consume`, a piece at a time, undoing gzip. "-" is standard input.
// It stops when `consume` returns false, and throws past `max_bytes`.
void read_pieces(const std::filesystem::path& path, int64_t max_bytes,
                 const std::function<bool(std::string_view)>& consume);

// The file with \n line ends and no byte-order mark. UTF-16 and UTF-32 become UTF-8; the bytes of a
// code page stay, so the result may not be well-formed.
std::string read_text(const std::filesystem::path& path);

// The same for about the first `bytes` of a file, and only up to a NUL, with which MMseqs2 ends
// one.
std::string read_start(const std::filesystem::path& path, int64_t bytes);

// How messages name the file.
std::string source_name(const std::filesystem::path& path);

// The start of some text, in quotes, on one line, for a message.
std::string quote(std::string_view text);

// The bytes of white space, no-break and zero-width spaces included, that begin `text`.
size_t leading_space(std::string_view text);
std::string_view trim(std::string_view text);

// `part` is a character or a text.
bool contains(std::string_view text, const auto& part) { return text.find(part) != text.npos; }

inline bool is_letter(char c) { return std::isalpha(static_cast<unsigned char>(c)) != 0; }

std::string lower_case(std::string_view text);
std::string upper_case(std::string_view text);

// The pieces between any of the separators, empty ones included.
std::vector<std::string_view> split(std::string_view text, std::string_view separators);

// Reads "76" or "76.0". A number that is too large gives the largest value.
std::optional<int64_t> parse_whole_number(std::string_view text);

// Steps through the trimmed lines of a text that are neither blank nor # comments.
class Lines {
 public:
  Lines(std::string_view text, std::string_view source) : rest_(text), where_{source, 0} {}

  bool next();
  bool next_with_comments();
  std::string_view text() const { return line_; }
  const Location& where() const { return where_; }

 private:
  std::string_view rest_;
  std::string_view line_;
  Location where_;
};

}  // namespace attnjit::jobs
