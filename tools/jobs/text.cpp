#include "jobs/text.hpp"

#include <rapidjson/encodedstream.h>
#include <rapidjson/memorystream.h>
#include <rapidjson/stringbuffer.h>
#include <unistd.h>
#include <zlib.h>

#include <algorithm>
#include <cerrno>
#include <charconv>
#include <cstring>
#include <limits>
#include <memory>

#include "frame/output.hpp"
#include "jobs/limits.hpp"
#include "support/file.hpp"

namespace attnjit::jobs {
namespace {

using namespace std::string_view_literals;
using Consumer = std::function<bool(std::string_view)>;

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

// RapidJSON tells UTF-16 and UTF-32, with or without a mark, from 8-bit text. That stays as it is:
// the formats are ASCII, so other bytes stand only in names and descriptions.
std::string decode(std::string bytes) {
  using Stream = rapidjson::AutoUTFInputStream<unsigned, rapidjson::MemoryStream>;
  // With no mark it expects two ASCII characters, and ">α" begins with one.
  const std::string first_twice = bytes.substr(0, 2) + bytes.substr(0, 2);
  rapidjson::MemoryStream start(first_twice.data(), first_twice.size());
  rapidjson::MemoryStream memory(bytes.data(), bytes.size());
  Stream in(memory, Stream(start).GetType());
  if (in.GetType() == rapidjson::kUTF8) return bytes;
  rapidjson::StringBuffer out;
  while (in.Peek() != 0 || memory.Tell() < bytes.size()) {
    rapidjson::Transcoder<rapidjson::AutoUTF<unsigned>, rapidjson::UTF8<>>::Transcode(in, out);
  }
  return {out.GetString(), out.GetSize()};
}

void replace_all(std::string& text, std::string_view from, std::string_view to) {
  std::string result;
  size_t done = 0;
  for (size_t at = 0; (at = text.find(from, done)) != std::string::npos; done = at + from.size()) {
    result.append(text, done, at - done).append(to);
  }
  if (done > 0) text = std::move(result.append(text, done));
}

// Removes what editors add and no format means.
void tidy(std::string& text) {
  if (text.ends_with('\x1a')) text.pop_back();  // the end mark of old Windows tools
  replace_all(text, "\ufeff", "");              // joined files have marks inside
  for (const std::string_view end : {"\r\r\n", "\r\n", "\r"}) replace_all(text, end, "\n");
  for (size_t at = 0; (at = text.find('\xa0', at)) != std::string::npos; ++at) {
    if (at == 0 || (text[at - 1] & 0x80) == 0) text[at] = ' ';  // Windows' no-break space
  }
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
    if (!consume(piece)) return;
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
    if (bytes.empty() && contains(piece, "\0\0\0\0\0\0\0\0"sv)) refuse_binary();
    bytes += piece;
    return true;
  });
  std::string text = decode(std::move(bytes));
  if (contains(text, '\0')) refuse_binary();
  tidy(text);
  return text;
}

std::string read_start(const std::filesystem::path& path, int64_t bytes) {
  std::string start;
  read_pieces(path, std::numeric_limits<int64_t>::max(),
              [&](std::string_view piece) { return std::ssize(start += piece) < bytes; });
  std::string text = decode(std::move(start));
  text.resize(std::min(text.size(), text.find('\0')));
  tidy(text);
  return text;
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
  while (next_with_comments()) {
    if (line_[0] != '#') return true;
  }
  return false;
}

bool Lines::next_with_comments() {
  while (!rest_.empty()) {
    const size_t end = std::min(rest_.find('\n'), rest_.size() - 1);
    line_ = trim(rest_.substr(0, end + 1));
    rest_.remove_prefix(end + 1);
    ++where_.line;
    if (!line_.empty()) return true;
  }
  return false;
}

}  // namespace attnjit::jobs
