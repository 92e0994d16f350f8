#pragma once

#include <fcntl.h>
#include <sqlite3.h>
#include <unistd.h>

#include <cerrno>

namespace attnjit::cache {

struct Range {
  off_t start;
  off_t length;
};

constexpr Range kWholeFile = {0, 0};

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

}  // namespace attnjit::cache
