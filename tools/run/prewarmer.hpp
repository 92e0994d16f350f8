#pragma once

#include <cstdint>
#include <deque>
#include <optional>
#include <set>
#include <vector>

#include "run/task.hpp"

namespace attnjit::run {

// Runs `attnjit prewarm` commands one after another, each once. Most failures are only logged:
// the job will meet the same fault, and say so itself.
class Prewarmer {
 public:
  void add(const std::vector<Words>& commands);

  // Drops the commands that wait, and the one under way unless it is among `commands`.
  void replace(const std::vector<Words>& commands);

  // Ends the command under way and forgets all others, done or not.
  void reset();

  // Starts the next command if the last has ended. Never waits.
  void advance();

  int64_t compiled() const { return compiled_; }

  // Why a prewarm could not work at all, as with no folder for its kernels. Empty if all could.
  const std::string& obstacle() const { return obstacle_; }

 private:
  void end_task();

  std::deque<Words> waiting_;
  std::set<Words> started_;
  Words current_;
  std::optional<Task> task_;
  int64_t compiled_ = 0;
  std::string obstacle_;
};

}  // namespace attnjit::run
