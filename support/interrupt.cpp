#include "support/interrupt.hpp"

#include <signal.h>

#include <atomic>
#include <cerrno>
#include <cstdio>
#include <utility>

namespace attnjit {
namespace {

std::atomic<int> caught{0};
std::function<void()>* current_handler = nullptr;

void on_signal(int number) {
  caught = number;
  (*current_handler)();
}

void set_handler(void (*handler)(int)) {
  for (const int number : {SIGINT, SIGTERM}) {
    struct sigaction action = {};
    sigaction(number, nullptr, &action);
    if (action.sa_handler == SIG_IGN) continue;  // as in a script's background job
    action = {};
    action.sa_handler = handler;
    action.sa_flags = static_cast<int>(SA_RESTART | SA_RESETHAND);
    sigaction(number, &action, nullptr);
  }
}

}  // namespace

InterruptScope::InterruptScope(std::function<void()> handler) {
  current_handler = new std::function<void()>(std::move(handler));
  set_handler(on_signal);
}

InterruptScope::~InterruptScope() {
  set_handler(SIG_DFL);
  delete std::exchange(current_handler, nullptr);
}

void exit_if_interrupted() {
  if (caught == 0) return;
  std::fflush(nullptr);
  signal(caught, SIG_DFL);
  raise(caught);
}

NoSigpipe::NoSigpipe() {
  sigemptyset(&sigpipe_);
  sigaddset(&sigpipe_, SIGPIPE);
  pthread_sigmask(SIG_BLOCK, &sigpipe_, &mask_before_);
  sigset_t pending;
  was_pending_ = sigpending(&pending) == 0 && sigismember(&pending, SIGPIPE) == 1;
}

NoSigpipe::~NoSigpipe() {
  const int error = errno;
  const timespec no_wait{};
  if (!was_pending_) sigtimedwait(&sigpipe_, nullptr, &no_wait);
  pthread_sigmask(SIG_SETMASK, &mask_before_, nullptr);
  errno = error;
}

}  // namespace attnjit
