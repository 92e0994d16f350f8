#include "installation.hpp"

#include <fcntl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <fstream>

#include "support/env.hpp"
#include "support/file.hpp"

namespace attnjit::mocks {
namespace {

namespace fs = std::filesystem;

void assign(const char* name, const std::optional<std::string>& value) {
  value ? setenv(name, value->c_str(), 1) : unsetenv(name);
}

}  // namespace

ScopedVariable::ScopedVariable(const char* name, const std::optional<std::string>& value)
    : name_(name), before_(get_env(name)) {
  assign(name, value);
}

ScopedVariable::~ScopedVariable() { assign(name_, before_); }

Installation::Installation() {
  fs::create_directory(prefix() / "lib");
  for (const char* name : {"libamdhip64.so.6", "libcuda.so.1"}) {
    fs::copy_file(fs::path(MOCK_FOLDER) / name, file(name));
  }
  install_compilers();
}

// A static one is destroyed in forked children too.
Installation::~Installation() {
  if (generation_ == fork_generation()) delete folder_;
}

void Installation::set(const char* name, const std::string& text) const {
  File::create(file(name)).write(text);
}

void Installation::clear(const char* name) const { fs::remove(file(name)); }

void Installation::install_compilers() const {
  for (const char* name : {"libhiprtc.so.6", "libnvrtc.so.13.1.7"}) {
    fs::copy_file(MOCK_FOLDER "/libhiprtc.so.6", file(name), fs::copy_options::skip_existing);
  }
}

void Installation::remove_compilers() const {
  clear("libhiprtc.so.6");
  clear("libnvrtc.so.13.1.7");
}

std::vector<pid_t> Installation::compiles() const {
  std::vector<pid_t> processes;
  std::ifstream log(file("compiles"));
  for (pid_t process = 0; log >> process;) processes.push_back(process);
  return processes;
}

CapturedErrors::CapturedErrors() : saved_(dup(STDERR_FILENO)) {
  const int file = open((folder_.path() / "stderr").c_str(), O_WRONLY | O_CREAT | O_APPEND, 0600);
  dup2(file, STDERR_FILENO);
  close(file);
}

CapturedErrors::~CapturedErrors() {
  dup2(saved_, STDERR_FILENO);
  close(saved_);
}

std::string CapturedErrors::text() const { return read_file(folder_.path() / "stderr"); }

long CapturedErrors::messages() const {
  const std::string all = text();
  long count = 0;
  for (size_t at = 0; (at = all.find("attnjit: ", at)) != std::string::npos; ++at) ++count;
  return count;
}

bool eventually(const std::function<bool()>& condition) {
  for (int tries = 0; tries < 30000; ++tries) {
    if (condition()) return true;
    usleep(2000);
  }
  return false;
}

pid_t start_child(const std::function<int()>& body) {
  std::fflush(nullptr);
  const pid_t child = fork();
  if (child != 0) return child;
  int status = 99;
  try {
    status = body();
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
  }
  std::exit(status);
}

int wait_for(pid_t child) {
  int status = 0;
  if (!eventually([&] { return waitpid(child, &status, WNOHANG) == child; })) {
    kill(child, SIGKILL);
    waitpid(child, &status, 0);
  }
  return WIFEXITED(status) ? WEXITSTATUS(status) : -WTERMSIG(status);
}

// An orphan stays a zombie in a container whose first process reaps nothing.
bool is_running(pid_t process) {
  std::ifstream stat("/proc/" + std::to_string(process) + "/stat");
  std::string id, name, state;
  return stat >> id >> name >> state && state != "Z";
}

bool has_children() {
  siginfo_t info;
  return waitid(P_ALL, 0, &info, WEXITED | WNOHANG | WNOWAIT) == 0;
}

}  // namespace attnjit::mocks
