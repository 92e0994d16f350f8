// The bytes locked here are those of "Database File Format" in SQLite's documentation.
// All that is not a lock or the log's index is left to SQLite's own VFS.
#include "cache/vfs.hpp"

#include <fcntl.h>
#include <sqlite3.h>
#include <sys/stat.h>
#include <unistd.h>

#include <memory>
#include <string>

#include "cache/lockable.hpp"
#include "cache/log_index.hpp"

namespace attnjit::cache {
namespace {

constexpr Range kPendingAndReserved = {0x40000000, 2};
constexpr Range kReserved = {0x40000001, 1};
constexpr Range kShared = {0x40000002, 510};
constexpr Range kExclusive = {0x40000000, 512};

// What is added to a database file that SQLite's own VFS has opened.
struct Locks {
  explicit Locks(const char* path) : database(path, 0, 0), index_path(std::string(path) + "-shm") {}

  sqlite3_io_methods methods{};  // first, so that the file's pMethods leads here
  int (*close)(sqlite3_file*) = nullptr;
  Lockable database;
  int level = SQLITE_LOCK_NONE;
  std::string index_path;
  std::unique_ptr<LogIndex> index;
};

Locks& locks_of(sqlite3_file* file) {
  return *reinterpret_cast<Locks*>(const_cast<sqlite3_io_methods*>(file->pMethods));
}

int close_database(sqlite3_file* file) {
  const std::unique_ptr<Locks> locks(&locks_of(file));
  return locks->close(file);
}

// There is no pending state: it only keeps readers from starving a writer that has no log.
int lock_database(sqlite3_file* file, int level) {
  Locks& locks = locks_of(file);
  if (level <= locks.level) return SQLITE_OK;
  const int code =
      level == SQLITE_LOCK_SHARED
          ? locks.database.set(F_RDLCK, kShared)
          : locks.database.set(F_WRLCK, level == SQLITE_LOCK_RESERVED ? kReserved : kExclusive);
  if (code != SQLITE_OK) return code;
  locks.level = level;
  return level == SQLITE_LOCK_EXCLUSIVE && locks.index ? locks.index->take_over() : SQLITE_OK;
}

int unlock_database(sqlite3_file* file, int level) {
  Locks& locks = locks_of(file);
  if (level >= locks.level) return SQLITE_OK;
  locks.level = level;
  if (level == SQLITE_LOCK_NONE) return locks.database.set(F_UNLCK, kWholeFile);
  const int code = locks.database.set(F_RDLCK, kShared);
  return code == SQLITE_OK ? locks.database.set(F_UNLCK, kPendingAndReserved) : code;
}

int check_reserved(sqlite3_file* file, int* reserved) {
  const Locks& locks = locks_of(file);
  *reserved =
      locks.level > SQLITE_LOCK_SHARED || locks.database.held_by_others(kReserved) != F_UNLCK;
  return SQLITE_OK;
}

int map_index(sqlite3_file* file, int region, int size, int grow, void volatile** address) try {
  Locks& locks = locks_of(file);
  *address = nullptr;
  if (!locks.index) {
    struct stat status{};
    if (::fstat(locks.database.descriptor(), &status) != 0) return SQLITE_IOERR_FSTAT;
    auto index = std::make_unique<LogIndex>(locks.index_path, status);
    if (!index->is_open()) return SQLITE_CANTOPEN;
    locks.index = std::move(index);
  }
  return locks.index->map(region, size, grow != 0, address);
} catch (const std::bad_alloc&) {
  return SQLITE_NOMEM;
}

int lock_index(sqlite3_file* file, int first, int count, int flags) {
  const Locks& locks = locks_of(file);
  return locks.index ? locks.index->lock(first, count, flags) : SQLITE_IOERR_SHMLOCK;
}

void index_barrier(sqlite3_file* file) {
  // What cannot be written now is tried again at the next lock.
  if (const Locks& locks = locks_of(file); locks.index) locks.index->publish();
}

int unmap_index(sqlite3_file* file, int remove) {
  Locks& locks = locks_of(file);
  if (locks.index && remove != 0) ::unlink(locks.index_path.c_str());
  locks.index.reset();
  return SQLITE_OK;
}

int open_file(sqlite3_vfs*, const char* path, sqlite3_file* file, int flags, int* given_flags) {
  sqlite3_vfs* const base = sqlite3_vfs_find("unix");
  const int code = base->xOpen(base, path, file, flags, given_flags);
  if (code != SQLITE_OK || (flags & SQLITE_OPEN_MAIN_DB) == 0) return code;
  // After a failure, SQLite closes a file that has methods.
  try {
    auto locks = std::make_unique<Locks>(path);
    if (locks->database.descriptor() < 0) return SQLITE_CANTOPEN;
    sqlite3_io_methods& methods = locks->methods = *file->pMethods;
    locks->close = methods.xClose;
    methods.xClose = close_database;
    methods.xLock = lock_database;
    methods.xUnlock = unlock_database;
    methods.xCheckReservedLock = check_reserved;
    methods.xShmMap = map_index;
    methods.xShmLock = lock_index;
    methods.xShmBarrier = index_barrier;
    methods.xShmUnmap = unmap_index;
    file->pMethods = &locks.release()->methods;
    return SQLITE_OK;
  } catch (const std::bad_alloc&) {
    return SQLITE_NOMEM;
  }
}

}  // namespace

const char* vfs_with_lasting_locks() {
  static const char* const name = [] {
    static sqlite3_vfs vfs = *sqlite3_vfs_find("unix");
    vfs.zName = "attnjit";
    vfs.xOpen = open_file;
    sqlite3_vfs_register(&vfs, /*makeDflt=*/0);
    return vfs.zName;
  }();
  return name;
}

}  // namespace attnjit::cache
