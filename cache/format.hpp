#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "cache/record.hpp"
#include "cache/sqlite.hpp"

// Format 1 of stores and bundles, as docs/internals/formats.md describes it. Files in this format
// must open in every later release: a change here is a new format.
namespace attnjit::cache {

constexpr int kFormat = 1;
constexpr int kPageBytes = 2048;

struct Layout {
  std::int64_t application_id;
  std::string_view own_table;  // beside `entries`
};

constexpr Layout kStoreLayout = {0x414a5354,  // "AJST"
                                 "CREATE TABLE memos(name TEXT NOT NULL UNIQUE, value BLOB NOT "
                                 "NULL, checksum BLOB NOT NULL);\n"};

constexpr Layout kBundleLayout = {
    0x414a424e,  // "AJBN"
    "CREATE TABLE manifest(entries INTEGER NOT NULL, bytes INTEGER NOT NULL, "
    "digest BLOB NOT NULL);\n"};

// The columns of `entries`, in order.
enum Column {
  kKey,
  kImported,
  kUsed,
  kKind,
  kName,
  kTarget,
  kRuntime,
  kCompiler,
  kParts,
  kRevision,
  kSize,
  kChecksum,
  kData,
  kColumnCount,
};

// Makes the tables in an empty file.
void create_tables(Database& database, const Layout& layout);

// The file's format number, or nothing if it is another kind of file.
std::optional<std::int64_t> format_of(Database& database, const Layout& layout);

// Throws Damaged unless the tables are exactly those of format 1.
void check_tables(Database& database, const Layout& layout);

// Nothing below checks a record: see is_sound().
template <typename Row>
Record record_from(const Row& row) {
  const auto text = [&](Column column) { return std::string(row.bytes(column)); };
  const auto key = [&](Column column) {
    return Key::from_bytes(row.bytes(column)).value_or(Key{});
  };
  return {.key = key(kKey),
          .description = {static_cast<Kind>(row.integer(kKind)), text(kName), text(kTarget),
                          text(kRuntime), text(kCompiler), decode_parts(row.bytes(kParts))},
          .revision = row.integer(kRevision),
          .size = row.integer(kSize),
          .checksum = key(kChecksum),
          .data = text(kData),
          .imported = row.integer(kImported) != 0,
          .used = row.integer(kUsed)};
}

std::optional<Record> find_record(Database& database, const Key& key);

// Adds or replaces.
void write_record(Database& database, const Record& record, bool imported, std::int64_t used);

// Adds the record unless the table has one that supersedes it.
void merge_record(Database& database, const Record& record, bool imported, std::int64_t used);

enum class Scan {
  kWhole,
  kWholeByKey,
  kWithoutData,  // faster, but the records cannot be checked
};

// Visits every row, as of one moment.
void scan_records(Database& database, Scan scan, const Visit& visit);

}  // namespace attnjit::cache
