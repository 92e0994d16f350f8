#include "jobs/text.hpp"

#include <unistd.h>
#include <zlib.h>

#include <algorithm>
#include <cerrno>
#include <charconv>
#include <cstring>
#include <limits>
#include <memory>

#include "frame/output.hpp"
#include "frame/utf8.hpp"
#include "jobs/limits.hpp"
#include "support/file.hpp"

namespace attnjit::jobs {
namespace {

using namespace std::string_view_literals;
using Consumer = std::function<void(std::string_view)>;

constexpr std::string_view kByteOrderMark = "\xef\xbb\xbf";
constexpr std::string_view kWideSpaces[] = {"\u00a0", "\u200b", "\u202f", "\u3000"};

void refuse_archives(std::string_view start, const Location& where) {
  constexpr std::pair<std::string_view, std::string_view> kSignatures[] = {
      {"PK\x03\x04", "zip"}, {"\x28\xb5\x2f\xfd", "zstd"}, {"\xfd\x37zXZ", "xz"}, {"BZh", "bzip2"}};
  for (const auto& [signature, name] : kSignatures) {
    if (start.starts_with(signature)) {
      fail_at(where, "this is a {} file; unpack it first, as only gzip is read directly", name);
    }
  }
}

struct Encoding {
  size_t unit_bytes = 1;
  bool big_endian = false;
};

// Every format begins with ASCII, so zero bytes give the encoding away where no mark does.
Encoding detect_encoding(std::string_view bytes) {
  if (bytes.starts_with("\xff\xfe\0\0"sv)) return {4, false};
  if (bytes.starts_with("\0\0\xfe\xff"sv)) return {4, true};
  if (bytes.starts_with("\xff\xfe")) return {2, false};
  if (bytes.starts_with("\xfe\xff")) return {2, true};
  if (bytes.size() >= 2 && (bytes[0] == 0) != (bytes[1] == 0)) return {2, bytes[0] == 0};
  return {};
}

std::string from_wide(std::string_view bytes, Encoding encoding, const Location& where) {
  const size_t width = encoding.unit_bytes;
  if (bytes.size() % width != 0) fail_at(where, "the UTF-{} text is cut short", width * 8);
  const auto unit = [&](size_t at) {
    char32_t value = 0;
    for (size_t i = 0; i < width && at < bytes.size(); ++i) {
      const size_t offset = encoding.big_endian ? i : width - 1 - i;
      value = value << 8 | static_cast<unsigned char>(bytes[at + offset]);
    }
    return value;
  };
  std::string text;
  for (size_t at = 0; at < bytes.size(); at += width) {
    char32_t code = unit(at);
    if (code >> 10 == 0x36 && unit(at + width) >> 10 == 0x37) {  // a surrogate pair
      at += width;
      code = 0x10000 + ((code & 0x3ff) << 10 | (unit(at) & 0x3ff));
    }
    cli::append_utf8(text, code >> 11 == 0x1b || code > 0x10ffff ? U'\ufffd' : code);
  }
  return text;
}

// Bytes that are not UTF-8 are read as Latin-1. They can only stand in names and descriptions.
std::string normalise(std::string_view bytes) {
  std::string text;
  text.reserve(bytes.size());
  if (bytes.ends_with('\x1a')) bytes.remove_suffix(1);  // the end mark of old Windows tools
  while (!bytes.empty()) {
    const auto special = [](unsigned char c) { return c == '\r' || c >= 0x80; };
    const size_t plain = std::ranges::find_if(bytes, special) - bytes.begin();
    text += bytes.substr(0, plain);
    bytes.remove_prefix(plain);
    if (bytes.empty()) break;
    size_t used = cli::first_character(bytes).bytes;
    if (bytes[0] == '\r') {
      text += '\n';
      used = bytes.starts_with("\r\r\n") ? 3 : bytes.starts_with("\r\n") ? 2 : 1;
    } else if (used == 0) {
      cli::append_utf8(text, static_cast<unsigned char>(bytes[0]));
      used = 1;
    } else if (!bytes.starts_with(kByteOrderMark)) {  // joined files have marks inside
      text += bytes.substr(0, used);
    }
    bytes.remove_prefix(used);
  }
  return text;
}

bool is_ascii_space(char c) { return c == ' ' || (c >= '\t' && c <= '\r'); }

}  // namespace

std::string to_string(const Location& where) {
  if (where.line == 0) return std::string(where.source);
  return fmt::format("{}:{}", where.source, where.line);
}

void read_pieces(const std::filesystem::path& path, int64_t max_bytes, const Consumer& consume) {
  const std::string name = source_name(path);
  const Location where{name};
  const auto check_size = [&](int64_t bytes) {
    if (bytes > max_bytes) {
      fail_at(where, "the file is over the limit of {}", cli::format_bytes(max_bytes));
    }
  };
  if (const auto status = file_status(path)) check_size(status->size);

  const std::unique_ptr<gzFile_s, int (*)(gzFile)> file(
      path == "-" ? gzdopen(dup(STDIN_FILENO), "r") : gzopen(path.c_str(), "re"), gzclose);
  if (!file) fail(ErrorCode::kInvalidArgument, "cannot read {}: {}", name, std::strerror(errno));
  char buffer[1 << 16];
  int64_t produced = 0;
  int status = Z_OK;
  while (status == Z_OK) {
    const int count = gzread(file.get(), buffer, sizeof buffer);
    gzerror(file.get(), &status);
    if (count <= 0) break;
    const std::string_view piece(buffer, count);
    if (produced == 0) refuse_archives(piece, where);
    check_size(produced += count);
    const int64_t taken = gzoffset(file.get());  // negative for a pipe
    if (taken >= 0 && produced > std::max(kFreeExpansionBytes, kMaxExpansion * taken)) {
      fail_at(where, "the gzip data expands past the limit of {} times; unpack it first",
              kMaxExpansion);
    }
    consume(piece);
  }
  if (status == Z_ERRNO) fail_at(where, "cannot read it: {}", std::strerror(errno));
  if (status != Z_OK) {
    fail_at(where, "the gzip data is {}", status == Z_BUF_ERROR ? "cut short" : "damaged");
  }
}

std::string read_text(const std::filesystem::path& path) {
  const std::string name = source_name(path);
  const Location where{name};
  const auto refuse_binary = [&] { fail_at(where, "this is not a text file: it has NUL bytes"); };
  std::string bytes;
  read_pieces(path, kMaxFileBytes, [&](std::string_view piece) {
    // No encoding has this many in a row, and a large binary file need not be read to its end.
    if (bytes.empty() && piece.find("\0\0\0\0\0\0\0\0"sv) != std::string_view::npos)
      refuse_binary();
    bytes += piece;
  });
  if (const Encoding encoding = detect_encoding(bytes); encoding.unit_bytes > 1) {
    bytes = from_wide(bytes, encoding, where);
  }
  if (bytes.find('\0') != std::string::npos) refuse_binary();
  return normalise(bytes);
}

std::string source_name(const std::filesystem::path& path) {
  return path == "-" ? "standard input" : cli::printable(path.string());
}

std::string quote(std::string_view text) {
  constexpr size_t kShown = 40;
  return fmt::format("'{}{}'", cli::printable(text.substr(0, kShown)),
                     text.size() > kShown ? "..." : "");
}

size_t leading_space(std::string_view text) {
  size_t at = 0;
  while (at < text.size()) {
    if (is_ascii_space(text[at])) {
      ++at;
      continue;
    }
    const auto wide = std::ranges::find_if(
        kWideSpaces, [&](std::string_view space) { return text.substr(at).starts_with(space); });
    if (wide == std::end(kWideSpaces)) break;
    at += wide->size();
  }
  return at;
}

std::string_view trim(std::string_view text) {
  text.remove_prefix(leading_space(text));
  for (size_t before = 0; before != text.size();) {
    before = text.size();
    if (is_ascii_space(text.back())) text.remove_suffix(1);
    for (const std::string_view space : kWideSpaces) {
      if (text.ends_with(space)) text.remove_suffix(space.size());
    }
  }
  return text;
}

std::string lower_case(std::string_view text) {
  std::string result(text);
  for (char& c : result) c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
  return result;
}

std::string upper_case(std::string_view text) {
  std::string result(text);
  for (char& c : result) c = static_cast<char>(std::toupper(static_cast<unsigned char>(c)));
  return result;
}

std::vector<std::string_view> split(std::string_view text, std::string_view separators) {
  std::vector<std::string_view> pieces;
  for (size_t end = 0; end != std::string_view::npos; text.remove_prefix(end + 1)) {
    end = text.find_first_of(separators);
    pieces.push_back(text.substr(0, end));
  }
  return pieces;
}

std::optional<int64_t> parse_whole_number(std::string_view text) {
  text = trim(text);
  // Three zeros could be a thousand, as German spreadsheets write it.
  if (text.ends_with(".0") || text.ends_with(".00")) text = text.substr(0, text.rfind('.'));
  int64_t value = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (error == std::errc::invalid_argument || end != text.data() + text.size()) return std::nullopt;
  return error == std::errc::result_out_of_range ? std::numeric_limits<int64_t>::max() : value;
}

bool Lines::next() {
  while (!rest_.empty()) {
    const size_t end = std::min(rest_.find('\n'), rest_.size() - 1);
    line_ = trim(rest_.substr(0, end + 1));
    rest_.remove_prefix(end + 1);
    ++where_.line;
    if (!line_.empty() && line_[0] != '#') return true;
  }
  return false;
}

}  // namespace attnjit::jobs
