#pragma once

#include <csignal>
#include <memory>
#include <optional>

#include "run/child.hpp"
#include "run/witness.hpp"

namespace attnjit::run {

// The user's command. It shares this process's streams and group, so a terminal and a shell treat
// it as they would without us. From its start on, this process takes signals only in relay().
class Job {
 public:
  // `on_child` is the action for SIGCHLD that it inherits. Throws CannotFork.
  Job(const Words& command, sighandler_t on_child);

  // Waits a moment for a signal, and passes it on unless the job had it too. Gives it, or 0.
  int relay();

  // As waitpid() gives it, once the job has ended.
  std::optional<int> status() { return process_->wait(); }

 private:
  sigset_t all_signals_{};
  std::unique_ptr<Witness> witness_;
  std::unique_ptr<Child> process_;
  int stop_signal_ = 0;  // the one that asked for a stop, until the job obeys
};

// Replaces this process by the command. If it cannot, it says so, and gives 127 or 126 as a shell
// does.
int become(const Words& command);

// Does to this process what `signal` does by default, but leaves no core file.
void take_default_action(int signal);

}  // namespace attnjit::run
