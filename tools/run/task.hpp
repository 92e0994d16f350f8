#pragma once

#include <chrono>
#include <string>

#include "run/child.hpp"
#include "support/channel.hpp"

namespace attnjit::run {

// Another attnjit command, run beside the job: at a lower priority, out of the terminal's reach,
// and with its output kept from the job's streams.
class Task {
 public:
  explicit Task(const Words& arguments);
  ~Task() { interrupt(); }

  bool ends_within(std::chrono::milliseconds patience) { return child_.wait(patience).has_value(); }

  // Asks it to end, and gives it a moment to report and to remove its temporary files.
  void interrupt();

  // For a task that has ended: its stdout, and why it failed, which is empty if it did not.
  std::string output() const;
  std::string failure();
  bool exited_with(int status);

 private:
  Channel stdout_, stderr_;  // files in memory
  Child child_;
};

}  // namespace attnjit::run
