#include "cache/format.hpp"

#include <limits>

namespace attnjit::cache {
namespace {

// `data` comes last, so that reading the other columns leaves its overflow pages alone.
constexpr std::string_view kEntriesTable =
    "CREATE TABLE entries(key BLOB NOT NULL UNIQUE, imported INTEGER NOT NULL, "
    "used INTEGER NOT NULL, kind INTEGER NOT NULL, name TEXT NOT NULL, target TEXT NOT NULL, "
    "runtime TEXT NOT NULL, compiler TEXT NOT NULL, parts TEXT NOT NULL, "
    "revision INTEGER NOT NULL, size INTEGER NOT NULL, checksum BLOB NOT NULL, "
    "data BLOB NOT NULL);\n";

std::string schema_of(const Layout& layout) {
  return fmt::format("{}{}", kEntriesTable, layout.own_table);
}

const char* statement_of(Scan scan) {
  if (scan == Scan::kWhole) return "SELECT *, rowid FROM entries";
  if (scan == Scan::kWholeByKey) return "SELECT *, rowid FROM entries ORDER BY key";
  return "SELECT key, imported, used, kind, name, target, runtime, compiler, parts, revision, "
         "size, checksum, '', rowid FROM entries";
}

}  // namespace

void create_tables(Database& database, const Layout& layout) {
  // With auto_vacuum, a store gives space back as entries go.
  const bool shrinks = layout.application_id == kStoreLayout.application_id;
  database.script(fmt::format(
      "PRAGMA page_size = {}; PRAGMA auto_vacuum = {}; PRAGMA application_id = {}; "
      "PRAGMA user_version = {}; {}",
      kPageBytes, shrinks ? "FULL" : "NONE", layout.application_id, kFormat, schema_of(layout)));
}

std::optional<std::int64_t> format_of(Database& database, const Layout& layout) {
  if (database.integer("PRAGMA application_id") != layout.application_id) return std::nullopt;
  return database.integer("PRAGMA user_version");
}

void check_tables(Database& database, const Layout& layout) {
  if (format_of(database, layout) != kFormat || database.schema() != schema_of(layout)) {
    throw Damaged("its header or tables are not attnjit's");
  }
}

std::optional<Record> find_record(Database& database, const Key& key) {
  Query rows = database.query("SELECT * FROM entries WHERE key = ?", Blob{key.view()});
  if (!rows.next()) return std::nullopt;
  Record record = record_from(rows);
  record.key = key;  // so that the checksum fails if a damaged index led to another row
  return record;
}

void write_record(Database& database, const Record& record, bool imported, std::int64_t used) {
  const Description& description = record.description;
  database.run("INSERT OR REPLACE INTO entries VALUES(?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
               Blob{record.key.view()}, std::int64_t{imported}, used,
               static_cast<std::int64_t>(description.kind), description.name, description.target,
               description.runtime, description.compiler, encode_parts(description.parts),
               record.revision, record.size, Blob{record.checksum.view()}, Blob{record.data});
}

void merge_record(Database& database, const Record& record, bool imported, std::int64_t used) {
  const auto old = find_record(database, record.key);
  if (!old || supersedes(record, *old)) write_record(database, record, imported, used);
}

void scan_records(Database& database, Scan scan, const Visit& visit) {
  std::int64_t previous = std::numeric_limits<std::int64_t>::min();
  for (Query rows = database.query(statement_of(scan)); rows.next();) {
    Record record = record_from(rows);
    record.row = rows.integer(kColumnCount);
    // Pages that a damaged tree links twice could make a scan endless.
    if (scan != Scan::kWholeByKey && record.row <= previous)
      throw Damaged("its rows are out of order");
    previous = record.row;
    visit(record);
  }
}

}  // namespace attnjit::cache
