#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>

#include "cache/entry.hpp"

namespace attnjit::cache {

// An entry as stores and bundles hold it. docs/internals/formats.md defines each field.
struct Record {
  Key key;
  Description description;
  std::int64_t revision = 0;  // of two values under one key, the higher wins
  std::int64_t size = 0;      // of the bytes, before compression
  Key checksum;               // of the fields above and of `data`
  std::string data;           // one zstd frame

  // A store's own notes, which the checksum does not cover.
  bool imported = false;
  std::int64_t used = 0;
  std::int64_t row = 0;  // its rowid, if a scan gave it
};

using Filter = std::function<bool(const Record&)>;
using Visit = std::function<void(const Record&)>;

// Microseconds since 1970: the unit of `used` and `revision`.
std::int64_t now();

// Compresses and checksums. Throws kUnsupported for more than kMaxEntryBytes.
Record seal(const Entry& entry);

Key checksum_of(const Record& record);

// Whether the checksum holds and the fields are within the format's limits.
bool is_sound(const Record& record);

// Gives nothing unless the record is sound and its data has the size that it states.
std::optional<Entry> unseal(const Record& record);

// A total order on records of one key, so that merging does not depend on the order of the inputs.
bool supersedes(const Record& record, const Record& other);

// Parts are stored as lines of "label=value".
std::string encode_parts(const std::vector<Part>& parts);
std::vector<Part> decode_parts(std::string_view text);

}  // namespace attnjit::cache
