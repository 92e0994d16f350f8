#include "support/threads.hpp"

#include <pthread.h>

#include <atomic>
#include <csignal>
#include <initializer_list>

namespace attnjit {
namespace {

std::atomic<uint32_t> generation;
[[maybe_unused]] const int fork_handler = pthread_atfork(nullptr, nullptr, [] { ++generation; });

}  // namespace

uint32_t fork_generation() { return generation.load(std::memory_order_relaxed); }

void become_background_thread(const char* name) {
  sigset_t signals;
  sigfillset(&signals);
  for (const int fault : {SIGSEGV, SIGBUS, SIGFPE, SIGILL}) sigdelset(&signals, fault);
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);
  pthread_setname_np(pthread_self(), name);
  const sched_param parameters{};
  pthread_setschedparam(pthread_self(), SCHED_BATCH, &parameters);
}

}  // namespace attnjit
