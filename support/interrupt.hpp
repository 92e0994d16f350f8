#pragma once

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

}  // namespace attnjit
