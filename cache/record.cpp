#include "cache/record.hpp"

#include <zstd.h>

#include <algorithm>
#include <chrono>

#include "support/error.hpp"

namespace attnjit::cache {
namespace {

constexpr int kCompressionLevel = 9;

std::string one_line(std::string_view text, std::size_t limit = kMaxTextBytes) {
  std::string line(text.substr(0, limit));
  std::ranges::replace_if(line, [](unsigned char byte) { return byte < ' '; }, '?');
  return line;
}

Description within_limits(const Description& given) {
  Description result{given.kind, one_line(given.name), one_line(given.target),
                     one_line(given.runtime), one_line(given.compiler)};
  std::size_t total = 0;
  for (const Part& part : given.parts) {
    Part line{one_line(part.label, 64), one_line(part.value, 512)};
    std::ranges::replace(line.label, '=', '?');
    total += line.label.size() + line.value.size() + 2;
    if (total > kMaxTextBytes) break;
    result.parts.push_back(std::move(line));
  }
  return result;
}

}  // namespace

std::int64_t now() {
  const auto time = std::chrono::system_clock::now().time_since_epoch();
  return std::chrono::duration_cast<std::chrono::microseconds>(time).count();
}

Record seal(const Entry& entry) {
  const auto size = static_cast<std::int64_t>(entry.bytes.size());
  if (size > kMaxEntryBytes) {
    fail(ErrorCode::kUnsupported, "{} has {} bytes, and a cache entry may have {} MiB",
         entry.description.name, size, kMaxEntryBytes >> 20);
  }
  Record record{.key = entry.key, .description = within_limits(entry.description), .size = size};
  if (entry.description.kind == Kind::kValue) record.revision = now();
  record.data.resize(ZSTD_compressBound(size));
  const std::size_t stored = ZSTD_compress(record.data.data(), record.data.size(),
                                           entry.bytes.data(), size, kCompressionLevel);
  if (ZSTD_isError(stored)) {
    fail(ErrorCode::kStorage, "cannot compress {}: {}", entry.description.name,
         ZSTD_getErrorName(stored));
  }
  record.data.resize(stored);
  record.checksum = checksum_of(record);
  return record;
}

Key checksum_of(const Record& record) {
  const Description& description = record.description;
  return Hasher()
      .add(record.key)
      .add(static_cast<std::int64_t>(description.kind))
      .add(description.name)
      .add(description.target)
      .add(description.runtime)
      .add(description.compiler)
      .add(encode_parts(description.parts))
      .add(record.revision)
      .add(record.size)
      .add(record.data)
      .finish();
}

bool is_sound(const Record& record) {
  const Description& description = record.description;
  const std::size_t longest = std::max({description.name.size(), description.target.size(),
                                        description.runtime.size(), description.compiler.size()});
  return (description.kind == Kind::kCode || description.kind == Kind::kValue) &&
         longest <= kMaxTextBytes && record.size >= 0 && record.size <= kMaxEntryBytes &&
         record.revision >= 0 && record.revision < (std::int64_t{1} << 62) &&
         record.checksum == checksum_of(record);
}

std::optional<Entry> unseal(const Record& record) {
  if (!is_sound(record)) return std::nullopt;
  Entry entry{record.key, record.description, std::string(record.size, '\0'), record.imported};
  const std::size_t size = ZSTD_decompress(entry.bytes.data(), entry.bytes.size(),
                                           record.data.data(), record.data.size());
  if (size != entry.bytes.size()) return std::nullopt;
  return entry;
}

bool supersedes(const Record& record, const Record& other) {
  if (record.revision != other.revision) return record.revision > other.revision;
  return record.checksum < other.checksum;
}

std::string encode_parts(const std::vector<Part>& parts) {
  std::string text;
  for (const Part& part : parts) text.append(part.label).append("=").append(part.value) += '\n';
  return text;
}

std::vector<Part> decode_parts(std::string_view text) {
  std::vector<Part> parts;
  text = text.substr(0, kMaxTextBytes);
  for (std::size_t end = 0; (end = text.find('\n')) != text.npos; text.remove_prefix(end + 1)) {
    const std::string_view line = text.substr(0, end);
    const std::size_t equals = line.find('=');
    if (equals == line.npos) break;
    parts.push_back({std::string(line.substr(0, equals)), std::string(line.substr(equals + 1))});
  }
  return parts;
}

}  // namespace attnjit::cache
