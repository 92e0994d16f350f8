#include "support/locks.hpp"

#include <fcntl.h>
#include <pthread.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <thread>
#include <utility>
#include <vector>

#include "support/file.hpp"

namespace attnjit {

struct ForkHandlers {
  std::mutex mutexes_guard;
  std::vector<ForkSafeMutex*> mutexes;
  std::mutex files_guard;  // taken last, since holders of the mutexes take file locks
  std::vector<FileLock*> files;

  // Never destroyed: other threads may still use locks while the process exits.
  static ForkHandlers& get() {
    static ForkHandlers& handlers = *new ForkHandlers;
    return handlers;
  }

  static void prepare() {
    get().mutexes_guard.lock();
    for (ForkSafeMutex* mutex : get().mutexes) {
      mutex->lock();
      mutex->put_away_();
    }
    get().files_guard.lock();
  }

  static void resume() {
    get().files_guard.unlock();
    for (ForkSafeMutex* mutex : get().mutexes) mutex->unlock();
    get().mutexes_guard.unlock();
  }

  // A child's copy of a descriptor would keep the lock alive after the parent's death.
  static void resume_child() {
    for (FileLock* file : get().files) ::close(std::exchange(file->descriptor_, -1));
    get().files.clear();
    resume();
  }

  // It waits for nothing, since exit() may have been called from anywhere.
  static void at_exit() {
    const std::unique_lock guard(get().mutexes_guard, std::try_to_lock);
    if (!guard) return;
    for (ForkSafeMutex* mutex : get().mutexes) {
      if (const std::unique_lock held(mutex->mutex_, std::try_to_lock); held) mutex->put_away_();
    }
  }
};

namespace {

// Handlers prepare in the reverse order of their registration. Registering at load time makes
// these run last, after those of callers that hold their own locks around ours.
[[maybe_unused]] const int kRegistered =
    ::pthread_atfork(ForkHandlers::prepare, ForkHandlers::resume, ForkHandlers::resume_child) |
    std::atexit(ForkHandlers::at_exit);

}  // namespace

ForkSafeMutex::ForkSafeMutex(std::function<void()> put_away) : put_away_(std::move(put_away)) {
  const std::lock_guard guard(ForkHandlers::get().mutexes_guard);
  ForkHandlers::get().mutexes.push_back(this);
}

ForkSafeMutex::~ForkSafeMutex() {
  const std::lock_guard guard(ForkHandlers::get().mutexes_guard);
  std::erase(ForkHandlers::get().mutexes, this);
}

FileLock::FileLock(const std::filesystem::path& path) {
  ForkHandlers& handlers = ForkHandlers::get();
  const std::lock_guard guard(handlers.files_guard);
  handlers.files.reserve(handlers.files.size() + 1);
  descriptor_ = ::open(path.c_str(), O_RDONLY | O_CREAT | O_CLOEXEC | O_NOFOLLOW, 0644);
  if (descriptor_ < 0) fail_errno("lock", path);
  handlers.files.push_back(this);
}

FileLock::~FileLock() {
  if (!held()) return;
  const std::lock_guard guard(ForkHandlers::get().files_guard);
  std::erase(ForkHandlers::get().files, this);
  // A program that is being spawned holds a copy of the descriptor for a moment.
  ::flock(descriptor_, LOCK_UN);
  ::close(descriptor_);
}

bool FileLock::try_lock(const std::filesystem::path& path, Mode mode) const {
  if (::flock(descriptor_, LOCK_NB | (mode == Mode::kShared ? LOCK_SH : LOCK_EX)) != 0) {
    if (errno != EWOULDBLOCK && errno != EINTR) fail_errno("lock", path);
    return false;
  }
  // The previous holder may have removed the file since it was opened here.
  struct stat opened{};
  struct stat named{};
  return ::fstat(descriptor_, &opened) == 0 && ::stat(path.c_str(), &named) == 0 &&
         opened.st_ino == named.st_ino;
}

std::unique_ptr<FileLock> FileLock::acquire(const std::filesystem::path& path, Mode mode,
                                            std::chrono::milliseconds timeout) {
  const auto deadline = std::chrono::steady_clock::now() + timeout;
  while (true) {
    if (std::unique_ptr<FileLock> lock(new FileLock(path)); lock->try_lock(path, mode)) return lock;
    if (std::chrono::steady_clock::now() >= deadline) return nullptr;
    std::this_thread::sleep_for(std::chrono::milliseconds(5));
  }
}

void FileLock::touch() const { ::futimens(descriptor_, nullptr); }

}  // namespace attnjit
