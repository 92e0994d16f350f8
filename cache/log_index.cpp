// The layout and the locks are those of "WAL-mode File Format" in SQLite's documentation:
//
//   0        48       96             136
//   | header | header | marks, locks | tables ...
//
// The writer owns the two copies of the header and the tables. Each word of the marks has a lock of
// its own. Later regions hold only tables.
#include "cache/log_index.hpp"

#include <algorithm>
#include <cstdint>
#include <cstring>

#include "support/file.hpp"

namespace attnjit::cache {
namespace {

constexpr std::size_t kMarksStart = 96;
constexpr std::size_t kTablesStart = 136;
constexpr std::size_t kMarkBytes = 4;

constexpr Range kWriteLock = {120, 1};  // the first of SQLite's
constexpr Range kIndexInUse = {128, 1};

std::size_t tables_start(std::size_t region) { return region == 0 ? kTablesStart : 0; }

using Header = std::array<std::uint32_t, 12>;
constexpr std::size_t kFrames = 4;
constexpr std::size_t kDatabasePages = 5;  // zero for as many as the file has
constexpr std::size_t kHeaderChecksum = 10;

Header sealed(Header header) {
  std::uint32_t first = 0;
  std::uint32_t second = 0;
  for (std::size_t i = 0; i < kHeaderChecksum; i += 2) {
    first += header[i] + second;
    second += header[i + 1] + first;
  }
  header[kHeaderChecksum] = first;
  header[kHeaderChecksum + 1] = second;
  return header;
}

}  // namespace

LogIndex::LogIndex(const std::string& path, const struct stat& database)
    : file_(path.c_str(), O_CREAT | O_NOFOLLOW, database.st_mode & 0777) {
  if (!file_.writable()) return;
  ::fchmod(file_.descriptor(), database.st_mode & 0777);
  if (::geteuid() != 0) return;
  [[maybe_unused]] const int ignored =
      ::fchown(file_.descriptor(), database.st_uid, database.st_gid);
}

// An index that no one uses may be stale, so its first user empties it.
int LogIndex::join() {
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

int LogIndex::map(std::size_t number, std::size_t size, bool grow, void volatile** address) {
  if (size != kRegionBytes) return SQLITE_IOERR_SHMMAP;
  if (const int code = join(); code != SQLITE_OK) return code;
  const int done = file_.writable() ? SQLITE_OK : SQLITE_READONLY;
  if (number >= regions_.size()) {
    const auto needed = static_cast<off_t>((number + 1) * size);
    const off_t present = ::lseek(file_.descriptor(), 0, SEEK_END);
    if (present < needed && !grow) return done;
    // With a hole in the file, a full disk would show only where SQLite takes no error.
    if (present < needed) {
      errno = ::posix_fallocate(file_.descriptor(), present, needed - present);
      if (errno != 0) return SQLITE_IOERR_SHMSIZE;
    }
  }
  while (regions_.size() <= number) {
    regions_.push_back(std::make_unique<Region>());
    const std::size_t added = regions_.size() - 1;
    if (added == 0 ? fetch(/*all=*/true) : fetch_bytes(added, 0, kRegionBytes)) continue;
    regions_.pop_back();
    return SQLITE_IOERR_SHMMAP;
  }
  *address = regions_[number]->copy.data();
  return done;
}

int LogIndex::lock(int first, int count, int flags) {
  const Range range = {kWriteLock.start + first, count};
  const bool published = publish();
  if ((flags & SQLITE_SHM_UNLOCK) != 0) {
    if (first == 0) writing_ = false;
    return file_.set(F_UNLCK, range);
  }
  if (!published && writing_) return SQLITE_IOERR_WRITE;

  const bool shared = (flags & SQLITE_SHM_SHARED) != 0;
  const int code = file_.set(shared ? F_RDLCK : F_WRLCK, range);
  const bool starts_writing = code == SQLITE_OK && first == 0 && !shared;
  // A writer that died may have left more in the tables than the header tells.
  if (!fetch(/*all=*/starts_writing || !published)) {
    if (code == SQLITE_OK) file_.set(F_UNLCK, range);
    return SQLITE_IOERR_READ;
  }
  writing_ |= starts_writing;
  return code;
}

int LogIndex::take_over() {
  if (!publish() || !fetch(/*all=*/true)) return SQLITE_IOERR_READ;
  writing_ = true;
  return SQLITE_OK;
}

bool LogIndex::fetch(bool all) {
  if (regions_.empty()) return true;
  if (writing_ && !all) return fetch_bytes(0, kMarksStart, kTablesStart);
  if (!fetch_bytes(0, 0, kTablesStart)) return false;
  Region& front = *regions_[0];
  if (!file_.writable()) {
    // The copies differ during a commit. A connection that may not write would take that for
    // damage at its next read, however much later.
    std::copy_n(front.copy.begin(), kHeaderBytes, front.copy.begin() + kHeaderBytes);
  }
  if (!all && std::equal(header_of_tables_.begin(), header_of_tables_.end(), front.copy.begin())) {
    return true;
  }
  header_of_tables_ = {};
  for (std::size_t number = 0; number < regions_.size(); ++number) {
    if (!fetch_bytes(number, tables_start(number), kRegionBytes)) return false;
  }
  std::copy_n(front.copy.begin(), kHeaderBytes, header_of_tables_.begin());
  return true;
}

// A file that was cut short reads as zeros, from which SQLite recovers as it does after a crash.
bool LogIndex::fetch_bytes(std::size_t number, std::size_t start, std::size_t end) {
  Region& region = *regions_[number];
  char* const bytes = region.in_file.data() + start;
  const auto offset = static_cast<off_t>(number * kRegionBytes + start);
  const ssize_t count = TEMP_FAILURE_RETRY(::pread(file_.descriptor(), bytes, end - start, offset));
  if (count < 0) return false;
  std::fill(bytes + count, bytes + (end - start), 0);
  std::memcpy(region.copy.data() + start, bytes, end - start);
  return true;
}

// The first header goes last: it makes the rest count, and until then a kill leads to a recovery.
bool LogIndex::publish() {
  if (regions_.empty() || !file_.writable()) return true;
  for (std::size_t number = 0; writing_ && number < regions_.size(); ++number) {
    if (!publish_bytes(number, tables_start(number), kRegionBytes)) return false;
  }
  for (std::size_t start = kMarksStart; start < kTablesStart; start += kMarkBytes) {
    if (!publish_bytes(0, start, start + kMarkBytes)) return false;
  }
  return publish_bytes(0, kHeaderBytes, kMarksStart) && publish_bytes(0, 0, kHeaderBytes);
}

bool LogIndex::publish_bytes(std::size_t number, std::size_t start, std::size_t end) {
  Region& region = *regions_[number];
  const char* const bytes = region.copy.data() + start;
  const std::size_t size = end - start;
  if (std::memcmp(bytes, region.in_file.data() + start, size) == 0) return true;
  const auto offset = static_cast<off_t>(number * kRegionBytes + start);
  const ssize_t count = TEMP_FAILURE_RETRY(::pwrite(file_.descriptor(), bytes, size, offset));
  if (count != static_cast<ssize_t>(size)) return false;
  std::memcpy(region.in_file.data() + start, bytes, size);
  return true;
}

void LogIndex::discard(const std::string& database) {
  const Lockable file((database + "-shm").c_str(), O_NOFOLLOW, 0);
  if (!file.writable() || file.set(F_WRLCK, kWriteLock) != SQLITE_OK) return;
  std::array<Header, 2> headers{};
  if (::pread(file.descriptor(), &headers, sizeof headers, 0) < 0) return;
  Header& header = headers[0];
  const bool log_is_empty = file_status(database + "-wal").value_or(FileStatus{}).size == 0;
  if (log_is_empty && header == headers[1] && header == sealed(header) && header[kFrames] == 0) {
    // Recovery from an empty log always makes the same header, and a connection that has seen it
    // before would take its cached pages for current.
    header[kDatabasePages] = 0;
    headers.fill(sealed(header));
  } else {
    headers = {};
  }
  [[maybe_unused]] const ssize_t ignored = ::pwrite(file.descriptor(), &headers, sizeof headers, 0);
}

}  // namespace attnjit::cache
