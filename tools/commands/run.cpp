#include <sys/wait.h>

#include <cstdlib>

#include "command.hpp"
#include "frame/output.hpp"
#include "run/job.hpp"
#include "run/parts.hpp"
#include "run/paths.hpp"
#include "run/report_file.hpp"
#include "run/supervisor.hpp"
#include "support/env.hpp"
#include "support/error.hpp"

namespace attnjit::cli::run_command {

struct Options {
  std::string remote, precision, report;
  Words keep;
  bool verify = false;
  bool strict = false;
  Words misplaced;  // a command with no -- before it
};

bool verifying() { return get_env("ATTNJIT_VERIFY").value_or("0") != "0"; }

void export_options(const Options& options, const Context& context) {
  std::string keep = run::parse_parts(get_env("ATTNJIT_KEEP").value_or(""), "ATTNJIT_KEEP");
  for (const std::string& more : options.keep) {
    keep = run::parse_parts(fmt::format("{},{}", keep, more), "--keep");
  }
  if (!keep.empty()) setenv("ATTNJIT_KEEP", keep.c_str(), 1);
  if (options.verify) setenv("ATTNJIT_VERIFY", "1", 1);
  if (options.strict) setenv("ATTNJIT_STRICT", "1", 1);
  if (!options.precision.empty()) setenv("ATTNJIT_PRECISION", options.precision.c_str(), 1);
  if (!context.cache_dir.empty()) setenv("ATTNJIT_CACHE_DIR", context.cache_dir.c_str(), 1);
  run::export_absolute_paths();
}

const char* why_no_call(const run::Report& report) {
  if (!report.summary.empty()) return "the job ran none of the layers that it replaces";
  if (!run::startup_folder()) {
    return "this program was installed without its Python package. Install that in the job's "
           "environment, with pip";
  }
  return "no process imported the network of OpenFold3, Boltz or Protenix. The patch needs Python "
         "3.10 or later, and does not reach into a container or another node: put `attnjit run` "
         "inside those";
}

// Why --verify cannot vouch for a job that has succeeded. Empty if it can, or a check says why not.
std::string why_unverified(const run::Report& report) {
  if (!report.loss.empty()) return "attnjit lost the results of --verify: " + report.loss;
  return report.checks.empty() ? "attnjit verified no layer: it replaced none that the job ran"
                               : "";
}

// Prints the closing words, and gives our exit status.
int conclude(const run::Outcome& outcome) {
  const run::Report& report = outcome.report;
  if (!outcome.prewarm_warning.empty()) print_warning(outcome.prewarm_warning);
  if (!outcome.remote_warning.empty()) print_warning(outcome.remote_warning);
  for (const std::string& check : report.checks) print_status(check);

  // A job that has failed may have done so before its first call.
  const bool succeeded = outcome.status == 0 && report.strict_failure.empty();
  if (succeeded && !report.called && report.loss.empty()) {
    print_warning(fmt::format("no call reached attnjit: {}", why_no_call(report)));
  }
  const std::string unverified = succeeded && verifying() ? why_unverified(report) : "";
  if (!unverified.empty()) print_error(unverified);
  if (!report.strict_failure.empty()) print_error(report.strict_failure);
  if (!report.summary.empty()) {
    print_status(outcome.prewarmed == 0 ? report.summary
                                        : fmt::format("{}; {} prewarmed", report.summary,
                                                      count_of(outcome.prewarmed, "kernel")));
  }

  if (WIFSIGNALED(outcome.status)) return 128 + WTERMSIG(outcome.status);
  if (outcome.status != 0) return WEXITSTATUS(outcome.status);
  return succeeded && unverified.empty() && !report.check_failed ? kExitDone : kExitFailed;
}

// At the limit of processes, the job takes the place of this one.
int run_unsupervised(const Words& command, const char* reason) {
  // Nothing would be left to turn a failed check into a status.
  if (verifying()) fail(ErrorCode::kInternal, "attnjit cannot verify the job: {}", reason);
  print_warning(fmt::format("attnjit runs the job with no prewarm, push or report: {}", reason));
  return run::become(command);
}

int run_job(const Options& options, const Context& context) {
  if (context.job.empty() || !options.misplaced.empty()) {
    fail(ErrorCode::kInvalidArgument,
         "give the command after --, as in `attnjit run -- boltz predict jobs/`");
  }
  if (context.json) {
    fail(ErrorCode::kInvalidArgument,
         "run has no --json: standard output is the command's. Use --report FILE");
  }
  export_options(options, context);
  std::optional<run::ReportFile> report_file;
  if (!options.report.empty()) report_file.emplace(options.report);
  run::export_patch();

  run::Outcome outcome;
  try {
    outcome = run::supervise(context.job, options.remote);
  } catch (const run::CannotFork& error) {
    return run_unsupervised(context.job, error.what());
  }
  const int status = conclude(outcome);
  try {
    if (report_file) report_file->write(outcome, status, ATTNJIT_VERSION);
  } catch (const std::exception& error) {
    print_warning(fmt::format("attnjit could not write its report: {}", error.what()));
  }
  // This returns in a container's first process, which cannot kill itself.
  if (WIFSIGNALED(outcome.status)) run::take_default_action(WTERMSIG(outcome.status));
  return status;
}

void define(CLI::App& command) {
  Options& options =
      define_action(command, run_job,
                    {
                        "attnjit run -- boltz predict jobs/",
                        "attnjit run --verify -- run_openfold predict --query-json query.json",
                        "attnjit run --keep diffusion --report run.json -- boltz predict jobs/",
                        "attnjit run --remote s3://my-bucket/kernels -- protenix pred -i job.json",
                    });
  command.add_option("COMMAND", options.misplaced, "After --: the command and its arguments");
  add_value(command, "--remote", "URL", options.remote,
            "Pull kernels from there before, and push the job's own after");
  command.add_flag("--verify", options.verify,
                   "Check each layer against the model's own; exit with 1 unless all pass");
  add_value(command, "--keep", "PART,...", options.keep,
            "Leave these to the model: " + run::all_parts());
  command.add_flag("--strict", options.strict,
                   "Fail at the first layer that has to be kept and is not in --keep");
  add_value(command, "--report", "FILE", options.report,
            "Write JSON: versions, GPUs, and what became of each part");
  add_value(command, "--precision", "NAME", options.precision,
            "Of fp32 calls: full, tf32 or bf16 (default: what the model asks for)")
      ->check(CLI::IsMember({"full", "tf32", "bf16"}));
}

const Registration kRegistration("run", "Run a model's command on attnjit's kernels", define);

}  // namespace attnjit::cli::run_command
