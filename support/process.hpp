#pragma once

#include <chrono>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "support/channel.hpp"
#include "support/scratch_folder.hpp"
#include "support/threads.hpp"

namespace attnjit {

// A spawned program, never a fork of this one. It has a process group of its own, so Ctrl-C is
// left to the host. Destruction kills it.
class ChildProcess {
 public:
  // The child finds its end of the channel with parent_channel(). Throws Error(kCompiler).
  ChildProcess(const std::vector<std::string>& command,
               const std::vector<std::string>& environment);
  ~ChildProcess();

  // From now on, the child gets little CPU time that any other process wants.
  void lower_priority() const;

  enum class Outcome { kReplied, kEnded, kTimedOut, kCancelled };

  struct Exchange {
    std::string_view request;
    std::function<bool(std::string_view reply)> complete;  // empty: wait for the child to end
    std::function<bool()> cancelled;                       // polled; may be empty
    std::chrono::milliseconds timeout;
    size_t output_limit = 64 << 10;

    std::string reply;
    std::string output;  // the start of what the child wrote to stdout and stderr meanwhile
  };

  // Sends the request and gathers the reply. Never blocks past the time-out.
  Outcome exchange(Exchange& exchange);

  struct Ending {
    bool success;
    std::string description;  // "was killed by signal 11 (Segmentation fault)"
  };

  // Gives the child `grace` to end, kills it and its group if it has not, and reaps it.
  Ending finish(std::chrono::milliseconds grace);

 private:
  int pid_ = 0;
  Channel channel_;
  Channel output_;
};

}  // namespace attnjit
