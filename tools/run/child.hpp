#pragma once

#include <chrono>
#include <functional>
#include <optional>
#include <stdexcept>
#include <string>
#include <vector>

namespace attnjit::run {

using Words = std::vector<std::string>;

struct CannotFork : std::runtime_error {
  using std::runtime_error::runtime_error;
};

// A forked process that dies with this one, however this one ends. Unlike a ChildProcess, it keeps
// the streams and the process group. For a program with one thread.
class Child {
 public:
  // Runs `become` in the child, which exits with its result unless it executes a program.
  explicit Child(const std::function<int()>& become);
  Child(const Child&) = delete;
  Child& operator=(const Child&) = delete;
  ~Child();

  int pid() const { return pid_; }
  void send(int signal) const;
  bool is_stopped() const;

  // The status, as waitpid() gives it, if the child ends within `patience`.
  std::optional<int> wait(std::chrono::milliseconds patience = {});

 private:
  int pid_;
  std::optional<int> status_;
};

// Replaces this process by `program`, which is searched for on PATH. Returns errno if it cannot.
int execute(const std::string& program, Words arguments);

// The same, for this program, even if its file has been replaced.
int execute_self(Words arguments);

}  // namespace attnjit::run
