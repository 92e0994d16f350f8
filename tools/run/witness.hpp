#pragma once

#include <memory>
#include <string_view>

#include "run/child.hpp"
#include "support/channel.hpp"

namespace attnjit::run {

// Tells a signal sent to this process from one sent to its whole group, as by a terminal, a shell
// or a scheduler. The kernel does not say which it was, so an idle member of the group is asked
// whether it got the signal too.
//
// It must not pass for attnjit with `pkill`, `killall` or `pidof`, or a signal to each attnjit
// would look like one to the group, and never reach the job. These go by a process's name, command
// line and file, so the witness is started through the dynamic loader, whose name and file it then
// has.
class Witness {
 public:
  // The one argument that makes this program the witness.
  static constexpr std::string_view kName = "signal-witness";

  // The signals to be asked about must be blocked.
  Witness();

  // Whether the witness has had `signal` since it was last asked.
  bool saw(int signal) const;

  // The witness's main(). `program` is its argv[0], which it wipes.
  static int answer_questions(char* program);

 private:
  Channel channel_;
  std::unique_ptr<Child> process_;
};

}  // namespace attnjit::run
