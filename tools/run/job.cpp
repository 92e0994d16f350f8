#include "run/job.hpp"

#include <sys/prctl.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>
#include <utility>

#include "frame/output.hpp"
#include "support/error.hpp"

namespace attnjit::run {

Job::Job(const Words& command, sighandler_t on_child) {
  sigfillset(&all_signals_);
  sigset_t inherited;
  sigprocmask(SIG_BLOCK, &all_signals_, &inherited);
  // With no witness, a signal to the whole group reaches the job twice.
  suppress<std::runtime_error>([&] { witness_ = std::make_unique<Witness>(); });
  const auto become_job = [&] {
    std::signal(SIGCHLD, on_child);
    sigprocmask(SIG_SETMASK, &inherited, nullptr);
    return become(command);
  };
  try {
    process_ = std::make_unique<Child>(become_job);
  } catch (const CannotFork&) {
    sigprocmask(SIG_SETMASK, &inherited, nullptr);
    throw;
  }
}

int Job::relay() {
  // A shell learns that the job has stopped by seeing us stop.
  if (stop_signal_ != 0 && process_->is_stopped()) {
    take_default_action(std::exchange(stop_signal_, 0));
  }
  constexpr timespec kMoment{.tv_nsec = 100'000'000};
  siginfo_t info{};
  const int signal = sigtimedwait(&all_signals_, &info, &kMoment);
  // A write of ours to a closed pipe raises a signal in our own name.
  if (signal < 0 || signal == SIGCHLD || info.si_pid == getpid()) return 0;
  if (signal == SIGTSTP || signal == SIGTTIN || signal == SIGTTOU) stop_signal_ = signal;
  if (signal == SIGCONT) stop_signal_ = 0;
  const bool sent_to_group = witness_ && witness_->saw(signal);
  if (!sent_to_group || getpgid(process_->pid()) != getpgrp()) process_->send(signal);
  return signal;
}

int become(const Words& command) {
  const int error = execute(command.front(), command);
  cli::print_error(fmt::format("cannot run '{}': {}", command.front(), std::strerror(error)));
  return error == ENOENT ? 127 : 126;
}

void take_default_action(int signal) {
  sigset_t one, before;
  sigemptyset(&one);
  sigaddset(&one, signal);
  if (signal != SIGTSTP && signal != SIGTTIN && signal != SIGTTOU) prctl(PR_SET_DUMPABLE, 0);
  std::signal(signal, SIG_DFL);
  sigprocmask(SIG_UNBLOCK, &one, &before);
  raise(signal);
  sigprocmask(SIG_SETMASK, &before, nullptr);
}

}  // namespace attnjit::run
