#include "cache/store_file.hpp"

#include <thread>

#include "cache/format.hpp"
#include "cache/log_index.hpp"
#include "cache/salvage.hpp"

namespace attnjit::cache {
namespace fs = std::filesystem;
namespace {

constexpr std::chrono::milliseconds kPollInterval{2};

}  // namespace

StoreFile::StoreFile(const fs::path& directory, Access access, std::chrono::milliseconds timeout,
                     std::chrono::milliseconds settle_time, std::function<void()> make_directory)
    : path_(database_in(directory)),
      access_(access),
      timeout_(timeout),
      settle_time_(settle_time),
      make_directory_(std::move(make_directory)) {}

fs::path StoreFile::database_in(const fs::path& directory) { return directory / "store.db"; }

Database& StoreFile::database() {
  std::unique_ptr<Database> previous;
  if (database_) {
    const auto current = file_status(path_);
    if (!current || current == opened_) return *database_;
    // It keeps the log's index alive meanwhile, which a full disk would not let us make again.
    if (!replaced()) previous = std::move(database_);
    database_.reset();
  }
  writable() ? open_for_writing() : open_for_reading();
  return *database_;
}

void StoreFile::close() noexcept {
  std::unique_ptr<FileLock> guard;
  // After a fault the log stays, and the next process to close folds it in.
  suppress<std::exception>([&] {
    if (!database_ || !writable() || replaced() || cut_short()) return;
    guard = FileLock::acquire(path_.parent_path() / "store.lock", FileLock::Mode::kShared);
    if (guard) database_->checkpoint_on_close();
  });
  database_.reset();
}

void StoreFile::start_afresh() {
  database_.reset();
  // The index holds the database's length, and lives as long as any process has the store open.
  if (writable()) LogIndex::discard(path_);
}

void StoreFile::empty_log() noexcept {
  // The next write or close tries again.
  suppress<std::exception>([&] {
    const auto log = file_status(sibling("-wal"));
    if (!database_ || !writable() || !log || log->size == 0 || replaced()) return;
    database_->set_timeout(std::chrono::milliseconds(50));
    database_->checkpoint();
    database_->set_timeout(timeout_);
  });
}

StoreFile::LogIdentities StoreFile::log_identities() const {
  return {file_status(sibling("-wal")).value_or(FileStatus{}).identity,
          file_status(sibling("-shm")).value_or(FileStatus{}).identity};
}

bool StoreFile::replaced() const {
  const auto current = file_status(path_);
  if (!current || !opened_ || current->identity != opened_->identity) return true;
  return database_ && writable() && log_identities() != opened_log_;
}

bool StoreFile::cut_short() const {
  const auto status = file_status(path_);
  if (!status) return false;
  // SQLite would take an empty file for a new database, and delete its log.
  if (status->size < kPageBytes) return true;
  constexpr int kPageCountOffset = 28;
  std::int64_t pages = 0;
  for (const unsigned char byte : File::open(path_).read_at(kPageCountOffset, 4)) {
    pages = pages << 8 | byte;
  }
  // A checkpoint writes the header first, and empties the log last.
  return status->size < pages * kPageBytes &&
         file_status(sibling("-wal")).value_or(FileStatus{}).size == 0 &&
         file_status(path_).value_or(FileStatus{}).size < pages * kPageBytes;
}

bool StoreFile::wait_for_change() const {
  const auto unsettled = [&] { return opened_ && opened_->changed_within(settle_time_); };
  if (!changed() && !unsettled()) return false;
  do {
    std::this_thread::sleep_for(kPollInterval);
  } while (!changed() && unsettled());
  return true;
}

std::unique_ptr<FileLock> StoreFile::lock(FileLock::Mode mode) const {
  auto guard = FileLock::acquire(path_.parent_path() / "store.lock", mode, timeout_);
  if (!guard) {
    fail(ErrorCode::kStorage, "cannot use {}: another process has kept it locked", path_.string());
  }
  return guard;
}

void StoreFile::refuse_newer_format(Database& database) const {
  if (const auto format = format_of(database, kStoreLayout).value_or(0); format > kFormat) {
    fail(ErrorCode::kStorage,
         "{} has format {}, and this attnjit knows format {}; upgrade it, or choose another "
         "ATTNJIT_CACHE_DIR",
         path_.string(), format, kFormat);
  }
}

void StoreFile::require_ours_to_write() const {
  if (file_status(path_)) {
    // Without locks, a checkpoint under way looks like damage.
    suppress<Damaged>([&] {
      // Any other kind of connection would create files beside a store that is not ours to touch.
      Database header(path_, Database::Mode::kImmutable);
      refuse_newer_format(header);
    });
    require_writable(path_);
  }
  require_writable(path_.parent_path());
}

// One that has gone may have been removed to make way for a saved one.
std::optional<FileStatus> StoreFile::wait_for_file() const {
  const auto deadline = std::chrono::steady_clock::now() + settle_time_;
  while (true) {
    const auto status = file_status(path_);
    if (status || !opened_ || std::chrono::steady_clock::now() >= deadline) return status;
    std::this_thread::sleep_for(kPollInterval);
  }
}

void StoreFile::open_for_writing() {
  opened_ = wait_for_file();
  make_directory_();
  require_ours_to_write();
  const auto incomplete = [&] { return !file_status(path_) || file_status(sibling(".new")); };
  auto guard = lock(FileLock::Mode::kShared);
  if (incomplete()) {
    guard.reset();
    guard = lock(FileLock::Mode::kExclusive);
    if (!file_status(path_) && !file_status(sibling(".new"))) {
      if (opened_) throw Damaged("it was removed");
      build_replacement(/*salvage=*/false);
      // A saved store that has come meanwhile is better than an empty one.
      if (file_status(path_)) remove_if_present(sibling(".new"));
    }
    if (incomplete()) install_replacement();
  }

  const auto status = file_status(path_);
  if (!status) throw Damaged("it was removed");
  opened_ = status;
  if (cut_short()) throw Damaged("it was cut short");
  auto database = std::make_unique<Database>(path_, Database::Mode::kShared);
  database->set_timeout(timeout_);
  refuse_newer_format(*database);
  check_tables(*database, kStoreLayout);
  if (database->is_read_only()) throw Damaged("its header forbids writing");
  database->script(
      "PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL; PRAGMA secure_delete = OFF; "
      "PRAGMA journal_size_limit = 4194304");
  opened_log_ = log_identities();
  database_ = std::move(database);
}

void StoreFile::open_for_reading() {
  opened_ = wait_for_file();
  const auto open = [&](Database::Mode mode) {
    auto database = std::make_unique<Database>(path_, mode);
    refuse_newer_format(*database);
    check_tables(*database, kStoreLayout);
    database_ = std::move(database);
  };
  open(Database::Mode::kImmutable);
  // The latest entries may be in a log, which only a connection with locks reads.
  const auto log = file_status(sibling("-wal"));
  misses_log_ = log && log->size > 0;
  if (access_ != Access::kReadOnly || !log) return;
  // Without it, what is in the database itself is still of use.
  suppress<Error>([&] {
    open(Database::Mode::kReadOnly);
    misses_log_ = false;
  });
}

std::optional<std::int64_t> StoreFile::repair() {
  // This connection is closed on every path, with no checkpoint into the damaged file.
  const std::unique_ptr<Database> damaged = std::move(database_);
  const auto guard = lock(FileLock::Mode::kExclusive);
  if (replaced()) return std::nullopt;
  // Holds other writers back until they can see that the file was replaced. If it fails, they
  // cannot write either.
  if (damaged) suppress<Error>([&] { damaged->run("BEGIN IMMEDIATE"); });
  const std::int64_t kept = build_replacement(/*salvage=*/true);
  install_replacement();
  return kept;
}

std::int64_t StoreFile::build_replacement(bool salvage) const {
  const fs::path draft = sibling(".draft");
  std::int64_t count = 0;
  try {
    for (const char* suffix : {".draft", ".draft-journal", ".draft-wal", ".draft-shm"}) {
      remove_if_present(sibling(suffix));
    }
    File::create(draft, 0600);
    {
      Database database(draft, Database::Mode::kScratch);
      create_tables(database, kStoreLayout);
      database.transaction([&] {
        if (!salvage) return;
        salvage_records(path_, [&](const Record& record) {
          merge_record(database, record, record.imported, record.used);
        });
      });
      count = database.integer("SELECT count(*) FROM entries");
    }
    {
      // This takes a connection with locks. Done later, it would fail while others are opening.
      Database database(draft, Database::Mode::kShared);
      database.script("PRAGMA synchronous = OFF; PRAGMA journal_mode = WAL");
      database.checkpoint_on_close();
    }
    File::open(draft).sync();
    // From here on, whoever opens the store next finishes the job if this process dies.
    rename_file(draft, sibling(".new"));
  } catch (...) {
    remove_if_present(draft);
    throw;
  }
  return count;
}

void StoreFile::install_replacement() const {
  if (file_status(path_)) {
    if (file_status(sibling("-wal"))) rename_file(sibling("-wal"), sibling(".damaged-wal"));
    rename_file(path_, set_aside_path());
  }
  remove_if_present(sibling("-wal"));
  remove_if_present(sibling("-shm"));
  rename_file(sibling(".new"), path_);
}

void StoreFile::remove() {
  close();
  require_ours_to_write();
  const auto guard = lock(FileLock::Mode::kExclusive);
  for (const char* suffix : {"", "-wal", "-shm", ".new", ".draft"})
    remove_if_present(sibling(suffix));
  remove_set_aside();
  if (file_status(path_)) fail(ErrorCode::kStorage, "cannot remove {}", path_.string());
}

void StoreFile::remove_set_aside() const {
  remove_if_present(set_aside_path());
  remove_if_present(sibling(".damaged-wal"));
}

}  // namespace attnjit::cache
