#pragma once

#include <csignal>
#include <filesystem>
#include <functional>
#include <memory>

namespace attnjit {

// While it lives, the first Ctrl-C or request to terminate calls `handler` and does not end the
// process. The handler must be async-signal-safe. For programs only, and one at a time.
class InterruptScope {
 public:
  explicit InterruptScope(std::function<void()> handler);
  InterruptScope(const InterruptScope&) = delete;
  InterruptScope& operator=(const InterruptScope&) = delete;
  ~InterruptScope();
};

// Flushes output and dies by the signal that a scope caught, so that a calling script stops too.
// Does nothing if there was none.
void exit_if_interrupted();

// Makes the signals that would end this program, such as SIGTERM and SIGPIPE, first remove the
// files that remove_on_signal() names. For programs only: a library leaves signals to its host.
void clean_up_on_signals();

// Names a file until the result is destroyed.
std::shared_ptr<void> remove_on_signal(const std::filesystem::path& file);

// While it lives, this thread's writes to a closed pipe fail with EPIPE and raise no signal. It
// leaves the host's handlers alone.
class NoSigpipe {
 public:
  NoSigpipe();
  NoSigpipe(const NoSigpipe&) = delete;
  NoSigpipe& operator=(const NoSigpipe&) = delete;
  ~NoSigpipe();

 private:
  sigset_t sigpipe_{};
  sigset_t mask_before_{};
  bool was_pending_;
};

}  // namespace attnjit
