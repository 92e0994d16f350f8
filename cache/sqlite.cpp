#include "cache/sqlite.hpp"

#include <sqlite3.h>

#include <system_error>

#include "cache/entry.hpp"
#include "cache/vfs.hpp"

namespace attnjit::cache {
namespace {

std::string uri_of(const std::filesystem::path& path, Database::Mode mode) {
  std::string uri = "file://";
  for (const char letter : std::filesystem::absolute(path).string()) {
    const bool special = letter == '%' || letter == '?' || letter == '#';
    uri += special ? fmt::format("%{:02x}", static_cast<int>(letter)) : std::string(1, letter);
  }
  if (mode == Database::Mode::kImmutable) uri += "?immutable=1";
  if (mode == Database::Mode::kScratch) uri += "?nolock=1";
  return uri;
}

// SQLite takes a null pointer for NULL, whatever the length.
const char* never_null(std::string_view bytes) { return bytes.empty() ? "" : bytes.data(); }

}  // namespace

Query::~Query() {
  sqlite3_reset(statement_);
  sqlite3_clear_bindings(statement_);
}

// A bind that fails leaves NULL, which every column refuses.
void Query::bind(int index, std::int64_t value) { sqlite3_bind_int64(statement_, index, value); }

void Query::bind(int index, std::string_view text) {
  sqlite3_bind_text64(statement_, index, never_null(text), text.size(), SQLITE_STATIC, SQLITE_UTF8);
}

void Query::bind(int index, Blob blob) {
  sqlite3_bind_blob64(statement_, index, never_null(blob.bytes), blob.bytes.size(), SQLITE_STATIC);
}

bool Query::next() {
  const int code = sqlite3_step(statement_);
  if (code != SQLITE_ROW && code != SQLITE_DONE) database_.raise(code);
  return code == SQLITE_ROW;
}

std::int64_t Query::integer(int column) const { return sqlite3_column_int64(statement_, column); }

std::string_view Query::bytes(int column) const {
  const auto* data = static_cast<const char*>(sqlite3_column_blob(statement_, column));
  if (data == nullptr) return {};
  return {data, static_cast<std::size_t>(sqlite3_column_bytes(statement_, column))};
}

Database::Database(const std::filesystem::path& path, Mode mode)
    : name_(path), handle_(nullptr, sqlite3_close) {
  const bool writes = mode == Mode::kShared || mode == Mode::kScratch;
  const int flags = SQLITE_OPEN_URI | SQLITE_OPEN_NOMUTEX | SQLITE_OPEN_PRIVATECACHE |
                    (writes ? SQLITE_OPEN_READWRITE : SQLITE_OPEN_READONLY);
  sqlite3* handle = nullptr;
  const bool locks = mode == Mode::kShared || mode == Mode::kReadOnly;
  const int code = sqlite3_open_v2(uri_of(path, mode).c_str(), &handle, flags,
                                   locks ? vfs_with_lasting_locks() : nullptr);
  handle_.reset(handle);
  if (code != SQLITE_OK) raise(code);

  sqlite3_db_config(handle, SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, 1, nullptr);
  sqlite3_db_config(handle, SQLITE_DBCONFIG_TRUSTED_SCHEMA, 0, nullptr);
  sqlite3_db_config(handle, SQLITE_DBCONFIG_ENABLE_TRIGGER, 0, nullptr);
  sqlite3_db_config(handle, SQLITE_DBCONFIG_ENABLE_VIEW, 0, nullptr);
  sqlite3_limit(handle, SQLITE_LIMIT_LENGTH, kMaxEntryBytes + (1 << 20));
  sqlite3_limit(handle, SQLITE_LIMIT_SQL_LENGTH, 1 << 14);
  sqlite3_int64 no_mapping = 0;
  sqlite3_file_control(handle, "main", SQLITE_FCNTL_MMAP_SIZE, &no_mapping);
  script("PRAGMA cell_size_check = ON; PRAGMA temp_store = MEMORY");
  if (mode == Mode::kScratch) {
    script("PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF");
  } else {
    sqlite3_db_config(handle, SQLITE_DBCONFIG_DEFENSIVE, 1, nullptr);
  }
}

Database::~Database() {
  for (const auto& [sql, statement] : statements_) sqlite3_finalize(statement);
}

sqlite3_stmt* Database::prepare(const char* sql) {
  sqlite3_stmt*& statement = statements_[sql];
  if (statement != nullptr) return statement;
  const int code =
      sqlite3_prepare_v3(handle_.get(), sql, -1, SQLITE_PREPARE_PERSISTENT, &statement, nullptr);
  if (code != SQLITE_OK) raise(code);
  return statement;
}

std::int64_t Database::integer(const char* sql) {
  Query rows = query(sql);
  return rows.next() ? rows.integer(0) : 0;
}

void Database::script(const std::string& sql) {
  const int code = sqlite3_exec(handle_.get(), sql.c_str(), nullptr, nullptr, nullptr);
  if (code != SQLITE_OK) raise(code);
}

void Database::transaction(const std::function<void()>& work) {
  run("BEGIN IMMEDIATE");
  try {
    work();
    run("COMMIT");
  } catch (...) {
    sqlite3_exec(handle_.get(), "ROLLBACK", nullptr, nullptr, nullptr);
    throw;
  }
}

std::string Database::schema() {
  // Parsing our own schema takes about a hundred steps.
  sqlite3_progress_handler(handle_.get(), 5000, [](void*) { return 1; }, nullptr);
  const auto lift = [](sqlite3* handle) { sqlite3_progress_handler(handle, 0, nullptr, nullptr); };
  const std::unique_ptr<sqlite3, decltype(lift)> limit(handle_.get(), lift);
  std::string text;
  for (Query rows = query("SELECT sql FROM sqlite_master WHERE sql NOTNULL"); rows.next();) {
    text.append(rows.bytes(0)).append(";\n");
  }
  return text;
}

void Database::set_timeout(std::chrono::milliseconds timeout) {
  sqlite3_busy_timeout(handle_.get(), static_cast<int>(timeout.count()));
}

bool Database::is_read_only() const { return sqlite3_db_readonly(handle_.get(), "main") == 1; }

void Database::checkpoint_on_close() {
  sqlite3_db_config(handle_.get(), SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, 0, nullptr);
}

void Database::checkpoint() noexcept {
  sqlite3_wal_checkpoint_v2(handle_.get(), "main", SQLITE_CHECKPOINT_TRUNCATE, nullptr, nullptr);
}

void Database::raise(int code) const {
  std::string reason = sqlite3_errmsg(handle_.get());
  if (sqlite3_extended_errcode(handle_.get()) == SQLITE_IOERR_SHORT_READ) {
    throw Damaged("it was cut short");
  }
  switch (code & 0xff) {
    case SQLITE_CORRUPT:
    case SQLITE_NOTADB:
    // The statements are fixed and the values checked, so only the file can cause the next four.
    case SQLITE_ERROR:
    case SQLITE_CONSTRAINT:
    case SQLITE_TOOBIG:
    case SQLITE_INTERRUPT:
      throw Damaged(reason);
    case SQLITE_BUSY:
    case SQLITE_PROTOCOL:
      reason = "another process has kept it locked";
      break;
    case SQLITE_FULL:
      reason = "the disk or quota is full";
      break;
    case SQLITE_IOERR:
    case SQLITE_CANTOPEN:
      if (const int number = sqlite3_system_errno(handle_.get())) {
        reason = std::generic_category().message(number);
      }
      break;
    default:
      break;
  }
  fail(ErrorCode::kStorage, "cannot use {}: {}", name_, reason);
}

}  // namespace attnjit::cache
