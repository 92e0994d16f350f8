#pragma once

#include <chrono>
#include <filesystem>
#include <optional>
#include <string>

#include "run/task.hpp"

namespace attnjit::run {

// The pulls and pushes of --remote. With an empty URL it does nothing.
class Sharing {
 public:
  explicit Sharing(std::string url) : url_(std::move(url)) {}

  // Each gives up the transfer under way.
  void start_pull();
  // Of the entries that `usage_file` names; see runtime/usage.hpp. With no file, of none.
  void start_push(const std::filesystem::path& usage_file);

  bool is_idle_within(std::chrono::milliseconds patience = {});

  // Gives up the transfer under way, as a failure.
  void abandon(const std::string& reason);

  // One text for all that failed, or an empty one.
  std::string warning() const;

 private:
  void start(Words arguments, std::string& failure);

  std::string url_;
  std::optional<Task> task_;
  std::string pull_failure_, push_failure_;
  std::string* task_failure_ = nullptr;  // one of those
};

}  // namespace attnjit::run
