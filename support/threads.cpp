#include "support/threads.hpp"

#include <pthread.h>

#include <atomic>
#include <csignal>
#include <system_error>
#include <thread>
#include <vector>

#include "support/error.hpp"
#include "support/limits.hpp"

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

void run_on_compile_threads(int count, const std::function<void()>& work,
                            const std::function<void(std::string_view)>& warn) {
  const int affordable = affordable_compiles(count);
  std::vector<std::jthread> others;
  suppress<std::system_error>([&] {  // reported below
    while (std::ssize(others) + 1 < affordable) others.emplace_back(work);
  });
  if (std::ssize(others) + 1 < count) {
    warn(fmt::format("near the limit of processes and threads; compiling {} at once, not {}",
                     others.size() + 1, count));
  }
  work();
}

}  // namespace attnjit
