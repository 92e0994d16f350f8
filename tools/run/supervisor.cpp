#include "run/supervisor.hpp"

#include <cstdlib>
#include <tuple>

#include "cache/options.hpp"
#include "frame/output.hpp"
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

// Where our tasks would get kernels from, and where they would put them.
auto compilers_and_store() {
  return std::tuple(jit::find_toolchain(jit::Platform::kHip).compiler,
                    jit::find_toolchain(jit::Platform::kCuda).compiler,
                    cache::Options::from_environment().directory);
}

// Leads our later tasks to the toolchain of the job's framework, and to the job's cache. True if
// that is a change.
bool adopt_toolchain_and_cache(const Notice& notice) {
  const auto before = compilers_and_store();
  for (const auto& [name, value] : notice.variables) setenv(name.c_str(), value.c_str(), 1);
  return compilers_and_store() != before;
}

// All that happens beside the job. It starts from a guess, made from the command line and our own
// toolchain, until a process of the job says which model it runs, on what, and with which
// toolchain. No fault of it may end the job.
class Supervisor {
 public:
  Supervisor(const Words& command, const std::string& remote) : sharing_(remote) {
    // Under `ulimit -f`, a write that fails would end us.
    const sighandler_t on_large_file = std::signal(SIGXFSZ, SIG_IGN);
    open_mailbox(/*note_usage=*/!remote.empty());
    std::signal(SIGXFSZ, on_large_file);
    try {
      const Invocation guess = recognise(command);
      prewarmer_.add(prewarms_for(guess, precision_));
      sharing_.start_pull();
      // A model loads for many seconds before its first call, and can compile what is late.
      if (guess.model.empty() || !may_compile_) sharing_.is_idle_within(kWaitForPull);
    } catch (const std::exception& error) {
      stop_prewarming(error);
    }
  }

  void attend(int signal) try {
    // The node may be taken away before the job has finished dying.
    if (signal == SIGTERM && !std::exchange(terminated_, true)) wind_up();
    if (!prewarming_ || !mailbox_) return;
    for (const Notice& notice : mailbox_->take_notices()) follow(notice);
    if (sharing_.is_idle_within() && may_compile_) prewarmer_.advance();
  } catch (const std::exception& error) {
    stop_prewarming(error);
  }

  Outcome finish(Job& job, int status) {
    Outcome outcome{status};
    try {
      wind_up();
      await_push(job);
      outcome.remote_warning = sharing_.warning();
    } catch (const std::exception& error) {
      outcome.remote_warning = fmt::format("attnjit could not push: {}", error.what());
    }
    outcome.prewarmed = prewarmer_.compiled();
    if (!prewarmer_.obstacle().empty()) {
      outcome.prewarm_warning = "attnjit could not prewarm: " + prewarmer_.obstacle();
    }
    outcome.report = mailbox_ ? mailbox_->report() : Report{.loss = "there is no temporary folder"};
    return outcome;
  }

 private:
  void open_mailbox(bool note_usage) try {
    mailbox_.emplace();
    if (note_usage) usage_file_ = mailbox_->export_usage_file();
    mailbox_->export_to_children();
  } catch (const std::exception& error) {
    mailbox_.reset();
    prewarming_ = false;
    cli::print_warning(fmt::format("attnjit runs the job with no prewarm{}: {}",
                                   note_usage ? " and no push" : "", error.what()));
  }

  void follow(const Notice& notice) {
    if (adopt_toolchain_and_cache(notice)) {
      prewarmer_.reset();
      sharing_.start_pull();
    }
    const std::vector<Words> commands = prewarms_for(notice.invocation, precision_);
    std::exchange(guessing_, false) ? prewarmer_.replace(commands) : prewarmer_.add(commands);
  }

  void stop_prewarming(const std::exception& cause) {
    if (std::exchange(prewarming_, false)) {
      log(LogLevel::kWarn, "the prewarm has stopped: {}", cause.what());
    }
  }

  void wind_up() {
    prewarming_ = false;
    prewarmer_.reset();
    sharing_.start_push(usage_file_);
  }

  void await_push(Job& job) {
    const auto deadline = std::chrono::steady_clock::now() + kWaitForPush;
    while (!sharing_.is_idle_within()) {
      if (job.relay() == SIGINT) sharing_.abandon("interrupted");
      if (std::chrono::steady_clock::now() > deadline) {
        sharing_.abandon(fmt::format("it took over {} s", kWaitForPush.count()));
      }
    }
  }

  const std::string precision_ = get_env("ATTNJIT_PRECISION").value_or("");
  const bool may_compile_ = get_env("ATTNJIT_ON_MISS") != "never";
  std::optional<Mailbox> mailbox_;
  std::filesystem::path usage_file_;  // empty if nothing is to be pushed
  Sharing sharing_;
  Prewarmer prewarmer_;
  bool prewarming_ = true;
  bool guessing_ = true;
  bool terminated_ = false;
};

}  // namespace

Outcome supervise(const Words& command, const std::string& remote) {
  // While SIGCHLD is ignored, children leave no status.
  const sighandler_t on_child = std::signal(SIGCHLD, SIG_DFL);
  const std::shared_ptr<void> restore(nullptr, [=](void*) { std::signal(SIGCHLD, on_child); });
  Supervisor supervisor(command, remote);
  Job job(command, on_child);
  std::optional<int> status;
  for (int signal = 0; !(status = job.status()); signal = job.relay()) supervisor.attend(signal);
  return supervisor.finish(job, *status);
}

}  // namespace attnjit::run
