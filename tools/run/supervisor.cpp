#include "run/supervisor.hpp"

#include <cstdlib>

#include "jit/toolchain.hpp"
#include "run/job.hpp"
#include "run/prewarmer.hpp"
#include "run/sharing.hpp"
#include "support/env.hpp"
#include "support/log.hpp"

namespace attnjit::run {
namespace {

constexpr std::chrono::seconds kWaitForPull{3};  // then it goes on beside the job
constexpr std::chrono::seconds kWaitForPush{30};

auto compilers_in_use() {
  return std::pair(jit::find_toolchain(jit::Platform::kHip).compiler,
                   jit::find_toolchain(jit::Platform::kCuda).compiler);
}

// All that happens beside the job. It starts from a guess, made from the command line and our own
// toolchain, until a process of the job says which model it runs, on what, and with which PyTorch.
class Supervisor {
 public:
  Supervisor(const Words& command, const std::string& remote) : sharing_(remote) {
    prewarmer_.add(prewarms_for(recognise(command), precision_));
    sharing_.start_pull();
    sharing_.is_idle_within(kWaitForPull);
  }

  // No fault of ours may end the job.
  void attend(const Mailbox& mailbox, int signal) try {
    // The node may be taken away before the job has finished dying.
    if (signal == SIGTERM && !std::exchange(ending_, true)) wind_up();
    if (ending_) return;
    for (const Notice& notice : mailbox.take_notices()) follow(notice);
    if (sharing_.is_idle_within() && may_compile_) prewarmer_.advance();
  } catch (const std::exception& error) {
    log(LogLevel::kWarn, "the prewarm has stopped: {}", error.what());
    ending_ = true;
  }

  void finish(Job& job, Outcome& outcome) try {
    wind_up();
    const auto deadline = std::chrono::steady_clock::now() + kWaitForPush;
    while (!sharing_.is_idle_within()) {
      if (job.relay() == SIGINT) sharing_.abandon("interrupted");
      if (std::chrono::steady_clock::now() > deadline) {
        sharing_.abandon(fmt::format("it took over {} s", kWaitForPush.count()));
      }
    }
    outcome.prewarmed = prewarmer_.compiled();
    outcome.remote_warning = sharing_.warning();
  } catch (const std::exception& error) {
    outcome.remote_warning = fmt::format("attnjit could not push: {}", error.what());
  }

 private:
  void follow(const Notice& notice) {
    // Leads our later tasks to the toolchain of the job's PyTorch.
    const auto before = compilers_in_use();
    for (const auto& [name, value] : notice.toolchain) setenv(name.c_str(), value.c_str(), 1);
    if (compilers_in_use() != before) {
      prewarmer_.reset();
      sharing_.start_pull();
    }
    const std::vector<Words> commands = prewarms_for(notice.invocation, precision_);
    std::exchange(guessing_, false) ? prewarmer_.replace(commands) : prewarmer_.add(commands);
  }

  void wind_up() {
    prewarmer_.reset();
    sharing_.start_push();
  }

  const std::string precision_ = get_env("ATTNJIT_PRECISION").value_or("");
  const bool may_compile_ = get_env("ATTNJIT_ON_MISS") != "never";
  Sharing sharing_;
  Prewarmer prewarmer_;
  bool guessing_ = true;
  bool ending_ = false;
};

}  // namespace

Outcome supervise(const Words& command, const std::string& remote) {
  // While SIGCHLD is ignored, children leave no status.
  const sighandler_t on_child = std::signal(SIGCHLD, SIG_DFL);
  Supervisor supervisor(command, remote);
  const Mailbox mailbox;
  mailbox.export_to_children();
  Job job(command, on_child);
  std::optional<int> status;
  for (int signal = 0; !(status = job.status()); signal = job.relay()) {
    supervisor.attend(mailbox, signal);
  }
  Outcome outcome{*status};
  supervisor.finish(job, outcome);
  outcome.report = mailbox.report();
  return outcome;
}

}  // namespace attnjit::run
