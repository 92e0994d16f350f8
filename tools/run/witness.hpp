#pragma once

#include <memory>
#include <string_view>

#include "run/child.hpp"
#include "support/channel.hpp"

namespace attnjit::run {

// Tells a signal sent to this process from one sent to its whole group, as by a terminal, a shell
// or a scheduler. The kernel does not say which it was, so an idle member of the group is asked
// whether it got the signal too.
class Witness {
 public:
  // Its argv[0]. It shares no name with this program, which `pkill` would match in both.
  static constexpr std::string_view kName = "signal-witness";

  // The signals to be asked about must be blocked.
  Witness();

  // Whether the witness has had `signal` since it was last asked.
  bool saw(int signal) const;

  // The witness's main().
  static int answer_questions();

 private:
  Channel channel_;
  std::unique_ptr<Child> process_;
};

}  // namespace attnjit::run
