#include "run/child.hpp"

#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <cstring>
#include <thread>

#include "support/error.hpp"

namespace attnjit::run {

Child::Child(const std::function<int()>& become) {
  const int parent = getpid();
  pid_ = fork();
  if (pid_ < 0) throw CannotFork(fmt::format("cannot start a process: {}", std::strerror(errno)));
  if (pid_ > 0) return;
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  _exit(getppid() == parent ? become() : 1);
}

Child::~Child() {
  if (status_) return;
  send(SIGKILL);
  wait(std::chrono::seconds(1));  // a process inside a driver may not die at once
}

void Child::send(int signal) const {
  if (!status_) kill(pid_, signal);
}

bool Child::is_stopped() const {
  siginfo_t info{};
  return waitid(P_PID, pid_, &info, WSTOPPED | WNOHANG | WNOWAIT) == 0 && info.si_pid == pid_;
}

std::optional<int> Child::wait(std::chrono::milliseconds patience) {
  const auto deadline = std::chrono::steady_clock::now() + patience;
  while (!status_) {
    if (int status = 0; waitpid(pid_, &status, WNOHANG) == pid_) status_ = status;
    if (status_ || std::chrono::steady_clock::now() >= deadline) break;
    std::this_thread::sleep_for(std::chrono::milliseconds(2));
  }
  return status_;
}

int execute(const std::string& program, Words arguments) {
  std::vector<char*> pointers;
  for (std::string& argument : arguments) pointers.push_back(argument.data());
  pointers.push_back(nullptr);
  execvp(program.c_str(), pointers.data());
  return errno;
}

int execute_self(Words arguments) { return execute("/proc/self/exe", std::move(arguments)); }

}  // namespace attnjit::run
