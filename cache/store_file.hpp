#pragma once

#include <array>
#include <chrono>
#include <filesystem>
#include <functional>
#include <memory>
#include <optional>

#include "cache/sqlite.hpp"
#include "support/file.hpp"
#include "support/locks.hpp"

namespace attnjit::cache {

// The files of one store and this process's connection to them: creation, opening and repair.
//
// SQLite finds a database's log by name, so a database must not be replaced while another process
// is opening or closing it. Those take store.lock shared, and a replacement takes it alone.
//
// Programs such as cp and tar take no lock, and may put a saved store in this one's place at any
// time. So the log is kept empty between writes, since it would not fit the other database; a
// connection is dropped once the file changes; and damage is not repaired while it may be a copy
// that is under way.
class StoreFile {
 public:
  enum class Access {
    kReadWrite,
    kReadOnly,
    kReadWithoutLocks,  // for a file system whose locks cannot be trusted
  };

  // `make_directory` runs before every opening for writing. For `settle_time`, see Options.
  StoreFile(const std::filesystem::path& directory, Access access,
            std::chrono::milliseconds timeout, std::chrono::milliseconds settle_time,
            std::function<void()> make_directory);
  ~StoreFile() { close(); }

  static std::filesystem::path database_in(const std::filesystem::path& directory);
  const std::filesystem::path& path() const { return path_; }
  bool writable() const { return access_ == Access::kReadWrite; }

  // The connection, opened if need be, and again if the file has changed. A file that was deleted
  // goes on serving while it is open. Throws Damaged if repair() could help.
  Database& database();
  void close() noexcept;

  // Closes, and takes nothing that this or any other process noted of the files for granted.
  void start_afresh();

  // Moves the log into the database, unless a long read or write is in the way.
  void empty_log() noexcept;

  bool was_opened() const { return opened_.has_value(); }
  // Whether the files that are open have since been removed or replaced.
  bool replaced() const;
  // Whether the database's file has been removed, replaced or written to since it was opened.
  bool changed() const { return file_status(path_) != opened_; }
  // Whether it is shorter than its header says, with no log to hold the rest.
  bool cut_short() const;

  // Waits for a change, for as long as the last one is within the settle time. False if there
  // was neither a change nor a reason to wait.
  bool wait_for_change() const;

  // Whether the store is only read, and has a log that the connection does not see.
  bool misses_log() const { return misses_log_; }

  // Sets the file aside and builds a new one from its sound entries. Gives their number, or
  // nothing if another process has done it already.
  std::optional<std::int64_t> repair();

  // Where repair() leaves the damaged file.
  std::filesystem::path set_aside_path() const { return sibling(".damaged"); }
  void remove_set_aside() const;

  // Deletes the store, unless it is of a newer format. Unlike a transaction, this needs no free
  // space. Processes that have it open start a new one.
  void remove();

 private:
  using LogIdentities = std::array<decltype(FileStatus::identity), 2>;  // of -wal and -shm

  LogIdentities log_identities() const;
  std::filesystem::path sibling(const char* suffix) const { return path_.string() + suffix; }
  std::unique_ptr<FileLock> lock(FileLock::Mode mode) const;
  void refuse_newer_format(Database& database) const;
  void require_ours_to_write() const;
  std::optional<FileStatus> wait_for_file() const;
  void open_for_writing();
  void open_for_reading();
  std::int64_t build_replacement(bool salvage) const;
  void install_replacement() const;

  std::filesystem::path path_;
  Access access_;
  std::chrono::milliseconds timeout_;
  std::chrono::milliseconds settle_time_;
  std::function<void()> make_directory_;
  std::unique_ptr<Database> database_;
  std::optional<FileStatus> opened_;
  LogIdentities opened_log_;
  bool misses_log_ = false;
};

}  // namespace attnjit::cache
