#include "cache/key_lock.hpp"

#include <condition_variable>
#include <mutex>
#include <system_error>
#include <thread>

#include "support/error.hpp"
#include "support/file.hpp"
#include "support/locks.hpp"

namespace attnjit::cache {
namespace fs = std::filesystem;
using std::chrono::milliseconds;
using Clock = std::chrono::steady_clock;

namespace {

// Touches a lock file several times a second. That is how waiters tell a long compile from a
// process that was stopped, frozen or held in a debugger.
void beat(const std::stop_token& stop, const FileLock* lock) {
  std::mutex mutex;
  std::condition_variable_any wake;
  std::unique_lock guard(mutex);
  const auto stopped = [&] { return stop.stop_requested(); };
  while (!wake.wait_for(guard, stop, milliseconds(200), stopped)) lock->touch();
}

class Holder {
 public:
  Holder(fs::path path, std::unique_ptr<FileLock> lock)
      : path_(std::move(path)), lock_(std::move(lock)) {
    // At the process limit there is no thread to spare. Waiters may then give up early.
    suppress<std::system_error>(
        [&] { heartbeat_ = std::make_unique<std::jthread>(beat, lock_.get()); });
  }

  ~Holder() {
    if (!lock_->held()) {
      // This is a forked child: the thread and the file are the parent's.
      [[maybe_unused]] const std::jthread* const abandoned = heartbeat_.release();
      return;
    }
    heartbeat_.reset();
    remove_if_present(path_);
  }

 private:
  fs::path path_;
  std::unique_ptr<FileLock> lock_;
  std::unique_ptr<std::jthread> heartbeat_;
};

}  // namespace

KeyLock lock_key(const fs::path& directory, const Key& key, milliseconds timeout,
                 milliseconds stall_timeout, const std::function<bool()>& cancelled) {
  make_private_directories(directory);
  const auto start = Clock::now();
  auto last_sign_of_life = start;
  std::int64_t last_touch = 0;
  // A lock is never broken. Waiters that find its holder stopped move on to the key's next lock
  // file, so that still only one of them compiles.
  for (int turn = 0;;) {
    const fs::path path = directory / fmt::format("{}.{}", key.hex(), turn);
    if (auto lock = FileLock::acquire(path, FileLock::Mode::kExclusive)) {
      return std::make_shared<Holder>(path, std::move(lock));
    }
    const auto now = Clock::now();
    const auto waited = std::chrono::duration_cast<milliseconds>(now - start);
    if (waited >= timeout || (cancelled && cancelled())) return nullptr;

    const auto status = file_status(path);
    if (!status || status->modified_ns != last_touch) {
      last_touch = status ? status->modified_ns : 0;
      last_sign_of_life = now;
    } else if (now - last_sign_of_life > stall_timeout) {
      ++turn;
      last_touch = 0;
    }
    std::this_thread::sleep_for(milliseconds(10));
  }
}

}  // namespace attnjit::cache
