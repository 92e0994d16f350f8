#pragma once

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
class StoreFile {
 public:
  enum class Access {
    kReadWrite,
    kReadOnly,
    kReadWithoutLocks,  // for a file system whose locks cannot be trusted
  };

  // `make_directory` runs before every opening for writing.
  StoreFile(const std::filesystem::path& directory, Access access,
            std::chrono::milliseconds timeout, std::function<void()> make_directory);
  ~StoreFile() { close(); }

  static std::filesystem::path database_in(const std::filesystem::path& directory);
  const std::filesystem::path& path() const { return path_; }
  bool writable() const { return access_ == Access::kReadWrite; }

  // The connection, opened if need be. Throws Damaged if repair() could help.
  Database& database();
  void close() noexcept;

  // Whether the file that is open has since been removed, or replaced by a repair; or, if it is
  // only read, changed in any way.
  bool replaced() const;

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
  std::filesystem::path sibling(const char* suffix) const { return path_.string() + suffix; }
  std::unique_ptr<FileLock> lock(FileLock::Mode mode) const;
  void refuse_newer_format(Database& database) const;
  void require_ours_to_write() const;
  void open_for_writing();
  void open_for_reading();
  std::int64_t build_replacement(bool salvage) const;
  void install_replacement() const;

  std::filesystem::path path_;
  Access access_;
  std::chrono::milliseconds timeout_;
  std::function<void()> make_directory_;
  std::unique_ptr<Database> database_;
  std::optional<FileStatus> opened_;
  bool misses_log_ = false;
};

}  // namespace attnjit::cache
