#include <sys/wait.h>

#include <cstdlib>

#include "command.hpp"
#include "frame/output.hpp"
#include "run/job.hpp"
#include "run/supervisor.hpp"
#include "support/env.hpp"
#include "support/error.hpp"

namespace attnjit::cli::run_command {

struct Options {
  std::string remote, precision;
  bool verify = false;
  Words misplaced;  // a command with no -- before it
};

void export_options(const Options& options, const Context& context) {
  if (options.verify) setenv("ATTNJIT_VERIFY", "1", 1);
  if (!options.precision.empty()) setenv("ATTNJIT_PRECISION", options.precision.c_str(), 1);
  if (!context.cache_dir.empty()) {
    setenv("ATTNJIT_CACHE_DIR", std::filesystem::absolute(context.cache_dir).c_str(), 1);
  }
}

void warn_of_no_call(const run::Report& report) {
  const char* reason = "the job ran none of the layers that it replaces";
  if (report.summary.empty()) {
    reason =
        run::startup_folder()
            ? "no process imported the network of OpenFold3, Boltz or Protenix. The patch needs "
              "Python 3.10 or later, and does not reach into a container or another node: "
              "put `attnjit run` inside those"
            : "this program was installed without its Python package. Install that in the "
              "job's environment, with pip";
  }
  print_warning(fmt::format("no call reached attnjit: {}", reason));
}

void print_outcome(const run::Outcome& outcome) {
  const run::Report& report = outcome.report;
  if (!outcome.remote_warning.empty()) print_warning(outcome.remote_warning);
  for (const std::string& check : report.checks) print_status(check);
  // A job that was killed cannot report its last moments, and 126 and 127 mean it never started.
  const bool ran = WIFEXITED(outcome.status) && WEXITSTATUS(outcome.status) < 126;
  if (ran && !report.called) warn_of_no_call(report);
  if (report.called && report.checks.empty() && get_env("ATTNJIT_VERIFY").value_or("0") != "0") {
    print_warning("attnjit verified no layer");
  }
  if (report.summary.empty()) return;
  print_status(outcome.prewarmed == 0 ? report.summary
                                      : fmt::format("{}; {} prewarmed", report.summary,
                                                    count_of(outcome.prewarmed, "kernel")));
}

int run_job(const Options& options, const Context& context) {
  if (context.job.empty() || !options.misplaced.empty()) {
    fail(ErrorCode::kInvalidArgument,
         "give the command after --, as in `attnjit run -- boltz predict jobs/`");
  }
  if (context.json) {
    fail(ErrorCode::kInvalidArgument, "run has no --json: standard output is the command's");
  }
  export_options(options, context);
  const run::Outcome outcome = run::supervise(context.job, options.remote);
  print_outcome(outcome);
  if (WIFSIGNALED(outcome.status)) {
    run::take_default_action(WTERMSIG(outcome.status));
    return 128 + WTERMSIG(outcome.status);  // a container's first process cannot kill itself
  }
  const int status = WEXITSTATUS(outcome.status);
  return status == 0 && outcome.report.check_failed ? kExitFailed : status;
}

void define(CLI::App& command) {
  Options& options =
      define_action(command, run_job,
                    {
                        "attnjit run -- boltz predict jobs/",
                        "attnjit run --verify -- run_openfold predict --query-json query.json",
                        "attnjit run --remote s3://my-bucket/kernels -- protenix pred -i job.json",
                    });
  command.add_option("COMMAND", options.misplaced, "After --: the command and its arguments");
  add_value(command, "--remote", "URL", options.remote,
            "Pull kernels from there before, and push after");
  command.add_flag("--verify", options.verify,
                   "Check each layer against the model's own; exit with 1 past the bound");
  add_value(command, "--precision", "NAME", options.precision,
            "Of fp32 calls: full, tf32 or bf16 (default: as PyTorch's own products)")
      ->check(CLI::IsMember({"full", "tf32", "bf16"}));
}

const Registration kRegistration("run", "Run a model's command on attnjit's kernels", define);

}  // namespace attnjit::cli::run_command
