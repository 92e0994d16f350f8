#pragma once

#include <chrono>
#include <filesystem>
#include <functional>
#include <memory>
#include <mutex>

// Locks that stay correct when the host program forks.
namespace attnjit {

// A mutex that fork() waits for, so that a child finds it free and what it guards consistent.
// While holding one, do not create, destroy or lock another.
class ForkSafeMutex {
 public:
  // `put_away` runs with the mutex held: before each fork, and at exit if the mutex still exists
  // and is free. It must not throw.
  explicit ForkSafeMutex(std::function<void()> put_away);
  ~ForkSafeMutex();

  void lock() { mutex_.lock(); }
  void unlock() { mutex_.unlock(); }

 private:
  friend struct ForkHandlers;
  std::mutex mutex_;
  std::function<void()> put_away_;
};

// An advisory lock on a file, between threads as well as processes. The system drops it when its
// process dies, whatever children that process has.
class FileLock {
 public:
  enum class Mode { kShared, kExclusive };

  // Creates the file if need be. Gives null if the lock is still taken after `timeout`, and throws
  // kStorage if the file cannot be made.
  static std::unique_ptr<FileLock> acquire(const std::filesystem::path& path, Mode mode,
                                           std::chrono::milliseconds timeout = {});

  FileLock(const FileLock&) = delete;
  FileLock& operator=(const FileLock&) = delete;
  ~FileLock();

  // False in the child of a fork.
  bool held() const { return descriptor_ >= 0; }
  // Sets the file's modification time to now.
  void touch() const;

 private:
  friend struct ForkHandlers;
  explicit FileLock(const std::filesystem::path& path);
  bool try_lock(const std::filesystem::path& path, Mode mode) const;

  int descriptor_ = -1;
};

}  // namespace attnjit
