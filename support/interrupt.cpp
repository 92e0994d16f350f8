#include "support/interrupt.hpp"

#include <signal.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <climits>
#include <cstdio>
#include <mutex>
#include <utility>

namespace attnjit {
namespace {

std::atomic<int> caught{0};
std::function<void()>* current_handler = nullptr;

void on_signal(int number) {
  caught = number;
  (*current_handler)();
}

// A handler may walk this list at any time, so its items are reused and never freed.
struct Doomed {
  Doomed* next;
  std::atomic<bool> in_use;
  char path[PATH_MAX];
};
std::atomic<Doomed*> doomed;
std::mutex doomed_mutex;
void (*resting_handler)(int) = SIG_DFL;

void clean_up_and_die(int number) {
  for (const Doomed* file = doomed; file != nullptr; file = file->next) {
    if (file->in_use) unlink(file->path);
  }
  raise(number);  // the handler has been reset
}

void set_handler(void (*handler)(int), std::initializer_list<int> numbers = {SIGINT, SIGTERM}) {
  for (const int number : numbers) {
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
  set_handler(resting_handler);
  delete std::exchange(current_handler, nullptr);
}

void exit_if_interrupted() {
  if (caught == 0) return;
  std::fflush(nullptr);
  signal(caught, SIG_DFL);
  raise(caught);
}

void clean_up_on_signals() {
  resting_handler = clean_up_and_die;
  set_handler(resting_handler, {SIGHUP, SIGINT, SIGQUIT, SIGPIPE, SIGALRM, SIGTERM, SIGUSR1,
                                SIGUSR2, SIGXCPU, SIGXFSZ});
}

std::shared_ptr<void> remove_on_signal(const std::filesystem::path& file) {
  if (resting_handler == SIG_DFL) return nullptr;
  const std::lock_guard lock(doomed_mutex);
  Doomed* item = doomed;
  while (item != nullptr && item->in_use) item = item->next;
  if (item == nullptr) doomed = item = new Doomed{doomed};
  item->path[file.native().copy(item->path, sizeof item->path - 1)] = '\0';
  item->in_use = true;
  return {item, [](Doomed* done) { done->in_use = false; }};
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
