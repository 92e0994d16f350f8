#include "run/task.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>

#include "support/error.hpp"
#include "support/file.hpp"

namespace attnjit::run {
namespace {

int become_task(Words arguments, const Channel& out, const Channel& err) {
  // Not a session of its own, which Linux may give as much time as the job's, whatever its
  // niceness.
  setpgid(0, 0);
  // Not the lowest priority: the job may be waiting for the very kernel that we compile.
  [[maybe_unused]] const int niceness = nice(10);
  // Drops the signals that the job's group was sent meanwhile. A task must also obey interrupt()
  // where the job ignores SIGTERM.
  for (int signal = 1; signal < NSIG; ++signal) {
    std::signal(signal, SIG_IGN);
    std::signal(signal, SIG_DFL);
  }
  std::signal(SIGXFSZ, SIG_IGN);  // so that it can say what it failed to write
  sigset_t none;
  sigemptyset(&none);
  sigprocmask(SIG_SETMASK, &none, nullptr);
  dup2(out.descriptor(), STDOUT_FILENO);
  dup2(err.descriptor(), STDERR_FILENO);
  dup2(open("/dev/null", O_RDONLY | O_CLOEXEC), STDIN_FILENO);
  arguments.insert(arguments.begin(), "attnjit");
  return execute_self(std::move(arguments));
}

std::string content_of(const Channel& file) {
  if (file.descriptor() < 0) return {};
  return read_file(fmt::format("/proc/self/fd/{}", file.descriptor()));
}

}  // namespace

Task::Task(const Words& arguments)
    : stdout_(memfd_create("stdout", MFD_CLOEXEC)),
      stderr_(memfd_create("stderr", MFD_CLOEXEC)),
      child_([&] { return become_task(arguments, stdout_, stderr_); }) {}

void Task::interrupt() {
  child_.send(SIGTERM);
  child_.wait(std::chrono::milliseconds(300));
}

std::string Task::output() const { return content_of(stdout_); }

bool Task::exited_with(int status) { return child_.wait() == W_EXITCODE(status, 0); }

std::string Task::failure() {
  if (child_.wait() == 0) return {};
  constexpr std::string_view kMark = "\nerror: ";
  const std::string text = '\n' + content_of(stderr_);
  const size_t mark = text.find(kMark);
  if (mark == text.npos) return "the command ended early";
  const size_t start = mark + kMark.size();
  return text.substr(start, text.find('\n', start) - start);
}

}  // namespace attnjit::run
