// The bytes locked here are those of "Database File Format" and "WAL-mode File Format" in SQLite's
// documentation. All that is not a lock or the log's index is left to SQLite's own VFS.
#include "cache/vfs.hpp"

#include <fcntl.h>
#include <sqlite3.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <memory>
#include <span>
#include <string>
#include <vector>

namespace attnjit::cache {
namespace {

struct Range {
  off_t start;
  off_t length;
};

constexpr Range kWholeFile = {0, 0};
// In the database.
constexpr Range kPendingAndReserved = {0x40000000, 2};
constexpr Range kReserved = {0x40000001, 1};
constexpr Range kShared = {0x40000002, 510};
constexpr Range kExclusive = {0x40000000, 512};
// In the index of the log.
constexpr off_t kFirstIndexLock = 120;
constexpr Range kIndexInUse = {128, 1};

// A descriptor that holds locks. It is read-only if the file is.
class Lockable {
 public:
  Lockable(const char* path, int flags, mode_t mode) {
    int first = ::open(path, O_RDWR | O_CLOEXEC | flags, mode);
    writable_ = first >= 0;
    if (!writable_ && (errno == EACCES || errno == EPERM || errno == EROFS)) {
      first = ::open(path, O_RDONLY | O_CLOEXEC | (flags & ~O_CREAT));
    }
    if (first < 0) return;
    // A host that closed its standard streams may still print to their numbers.
    descriptor_ = ::fcntl(first, F_DUPFD_CLOEXEC, 3);
    ::close(first);
  }
  Lockable(const Lockable&) = delete;
  Lockable& operator=(const Lockable&) = delete;
  ~Lockable() {
    if (descriptor_ < 0) return;
    // A program that is being spawned holds a copy of the descriptor for a moment.
    set(F_UNLCK, kWholeFile);
    ::close(descriptor_);
  }

  int descriptor() const { return descriptor_; }
  bool writable() const { return writable_; }

  int set(short type, Range range) const {
    struct flock lock{.l_type = type, .l_start = range.start, .l_len = range.length};
    if (::fcntl(descriptor_, F_OFD_SETLK, &lock) == 0) return SQLITE_OK;
    return errno == EAGAIN || errno == EACCES || errno == EINTR ? SQLITE_BUSY : SQLITE_IOERR_LOCK;
  }

  // The lock that another connection holds there, or F_UNLCK.
  short held_by_others(Range range) const {
    struct flock lock{.l_type = F_WRLCK, .l_start = range.start, .l_len = range.length};
    ::fcntl(descriptor_, F_OFD_GETLK, &lock);
    return lock.l_type;
  }

 private:
  int descriptor_ = -1;
  bool writable_ = false;
};

// The -shm file, which every connection maps.
class LogIndex {
 public:
  // It gets the database's owner and mode, so that a visit by root locks no one out.
  LogIndex(const std::string& path, const struct stat& database)
      : file_(path.c_str(), O_CREAT | O_NOFOLLOW, database.st_mode & 0777) {
    if (!file_.writable()) return;
    ::fchmod(file_.descriptor(), database.st_mode & 0777);
    if (::geteuid() != 0) return;
    [[maybe_unused]] const int ignored =
        ::fchown(file_.descriptor(), database.st_uid, database.st_gid);
  }
  ~LogIndex() {
    for (const std::span<char> region : regions_) ::munmap(region.data(), region.size());
  }

  const Lockable& file() const { return file_; }

  // Leaves `address` null if the file ends before the region and may not grow.
  int map(std::size_t region, std::size_t size, bool grow, void volatile** address) {
    if (const int code = join(); code != SQLITE_OK) return code;
    const int done = file_.writable() ? SQLITE_OK : SQLITE_READONLY;
    if (region >= regions_.size()) {
      const auto needed = static_cast<off_t>((region + 1) * size);
      const off_t present = ::lseek(file_.descriptor(), 0, SEEK_END);
      if (present < needed && !grow) return done;
      // With a hole in the file, a full disk would be a SIGBUS later.
      if (present < needed) {
        errno = ::posix_fallocate(file_.descriptor(), present, needed - present);
        if (errno != 0) return SQLITE_IOERR_SHMSIZE;
      }
    }
    regions_.reserve(region + 1);
    while (regions_.size() <= region) {
      void* const start =
          ::mmap(nullptr, size, PROT_READ | (file_.writable() ? PROT_WRITE : 0), MAP_SHARED,
                 file_.descriptor(), static_cast<off_t>(regions_.size() * size));
      if (start == MAP_FAILED) return SQLITE_IOERR_SHMMAP;
      regions_.emplace_back(static_cast<char*>(start), size);
    }
    *address = regions_[region].data();
    return done;
  }

 private:
  // An index that no one uses may be stale, so its first user empties it.
  int join() {
    if (joined_) return SQLITE_OK;
    const short others = file_.held_by_others(kIndexInUse);
    // Waiting for that lock would not do: its holder may die before it has emptied the file.
    if (others == F_WRLCK) return SQLITE_BUSY;
    if (others == F_UNLCK) {
      if (!file_.writable()) return SQLITE_READONLY_CANTINIT;
      if (const int code = file_.set(F_WRLCK, kIndexInUse); code != SQLITE_OK) return code;
      if (::ftruncate(file_.descriptor(), 0) != 0) {
        file_.set(F_UNLCK, kIndexInUse);
        return SQLITE_IOERR_SHMOPEN;
      }
    }
    const int code = file_.set(F_RDLCK, kIndexInUse);
    joined_ = code == SQLITE_OK;
    return code;
  }

  Lockable file_;
  bool joined_ = false;
  std::vector<std::span<char>> regions_;
};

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
  if (code == SQLITE_OK) locks.level = level;
  return code;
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
    if (index->file().descriptor() < 0) return SQLITE_CANTOPEN;
    locks.index = std::move(index);
  }
  return locks.index->map(region, size, grow != 0, address);
} catch (const std::bad_alloc&) {
  return SQLITE_NOMEM;
}

int lock_index(sqlite3_file* file, int first, int count, int flags) {
  const Locks& locks = locks_of(file);
  if (!locks.index) return SQLITE_IOERR_SHMLOCK;
  const short type = (flags & SQLITE_SHM_UNLOCK) != 0   ? F_UNLCK
                     : (flags & SQLITE_SHM_SHARED) != 0 ? F_RDLCK
                                                        : F_WRLCK;
  return locks.index->file().set(type, {kFirstIndexLock + first, count});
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
