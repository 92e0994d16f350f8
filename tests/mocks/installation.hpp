#pragma once

#include <sys/types.h>

#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "support/process.hpp"

namespace attnjit::mocks {

// Sets a variable, or with nullopt unsets it, while it lives.
class ScopedVariable {
 public:
  ScopedVariable(const char* name, const std::optional<std::string>& value);
  ~ScopedVariable();
  ScopedVariable(const ScopedVariable&) = delete;

 private:
  const char* name_;
  std::optional<std::string> before_;
};

// A prefix that holds the mock HIP runtime, hiprtc, CUDA driver and NVRTC 13.1.
class Installation {
 public:
  Installation();
  ~Installation();

  const std::filesystem::path& prefix() const { return folder_->path(); }
  std::filesystem::path file(const char* name) const { return prefix() / "lib" / name; }

  // Makes or removes one of the files that steer the mocks.
  void set(const char* name, const std::string& text = "") const;
  void clear(const char* name) const;

  void install_compilers() const;
  void remove_compilers() const;

  // The process that ran each compile so far.
  std::vector<pid_t> compiles() const;

 private:
  ScratchFolder* folder_ = new ScratchFolder;
  uint32_t generation_ = fork_generation();
};

// Gathers what this process writes to stderr while it lives.
class CapturedErrors {
 public:
  CapturedErrors();
  ~CapturedErrors();
  std::string text() const;
  long messages() const;

 private:
  ScratchFolder folder_;
  int saved_;
};

// Polls until the condition holds. False if it does not within a minute.
bool eventually(const std::function<bool()>& condition);

// Runs `body` in a forked child, which then exits normally with what it gave, or with 99 if it
// threw.
pid_t start_child(const std::function<int()>& body);

// The child's exit status, or minus its signal. Kills one that takes over a minute.
int wait_for(pid_t child);

bool is_running(pid_t process);
bool has_children();

}  // namespace attnjit::mocks
