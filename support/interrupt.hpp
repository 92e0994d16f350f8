#pragma once

#include <csignal>
#include <functional>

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
