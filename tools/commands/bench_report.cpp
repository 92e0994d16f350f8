#include "bench_report.hpp"

#include <sys/utsname.h>

#include <algorithm>
#include <cstring>

#include "device_options.hpp"
#include "frame/output.hpp"

namespace attnjit::cli {
namespace {

constexpr size_t kReportedFailures = 10;

// A compiler's messages name its folders and the temporary ones, and a path may hold blanks. So a
// line ends where its first path begins.
std::string without_paths(std::string_view message) {
  const std::string_view line = message.substr(0, std::min<size_t>(message.find('\n'), 300));
  const size_t slash = line.find('/');
  if (slash == line.npos) return std::string(line);
  const size_t blank = line.rfind(' ', slash);
  return std::string(line.substr(0, blank == line.npos ? 0 : blank)) + " ...";
}

// Without its suffix, which the builder of a kernel chooses.
std::string linux_version() {
  utsname system{};
  uname(&system);
  return {system.release, std::strspn(system.release, "0123456789.")};
}

std::string compiler_version(const runtime::Device& device, jit::Jit& jit) try {
  return jit.runtime_version(device.driver().platform());
} catch (const Error&) {
  return "none";
}

void print_times(const Json& results) {
  Table table({"call", "pass", "tokens", "ms", "TFLOP/s", "generic ms", "error"});
  for (const Json& result : results) {
    const auto number = [&](const char* name) { return result[name].get<double>(); };
    const std::string error = !result["failures"].empty() ? "FAIL"
                              : result["error"].is_null() ? "-"
                                                          : fmt::format("{:.0e}", number("error"));
    table.add({result["call"].get<std::string>(), result["pass"].get<std::string>(),
               result["tokens"].dump(), fmt::format("{:.3f}", number("milliseconds")),
               fmt::format("{:.1f}", number("teraflops")),
               fmt::format("{:.3f}", number("generic_milliseconds")), error});
  }
  table.print();
}

// Those of each call's last length, and any other that is tuned or spills.
void print_kernels(const Json& results) {
  Table table({"call", "tokens", "kernel", "tile", "ms", "registers", "scratch", ""});
  for (const Json& result : results) {
    for (const Json& kernel : result["kernels"]) {
      const bool tuned = kernel["tuned"].get<bool>();
      const bool is_last = result["tokens"] == results.back()["tokens"] && kernel["tile"] != "none";
      if (!is_last && !tuned && kernel["scratch_bytes"] == 0) continue;
      table.add({result["call"].get<std::string>(), result["tokens"].dump(),
                 kernel["role"].get<std::string>(), kernel["tile"].get<std::string>(),
                 fmt::format("{:.3f}", kernel["milliseconds"].get<double>()),
                 kernel["vgprs"].dump(), kernel["scratch_bytes"].dump(), tuned ? "tuned" : ""});
    }
  }
  table.print();
}

}  // namespace

void print_bench_report(const runtime::Device& device, jit::Jit& jit, const std::string& settings,
                        const Json& results, const Words& failures) {
  print_text("For a bug report, paste the rest. It has no path, user name or host name.");
  print_text("");
  print_text("```text");
  print_line("attnjit {}, Linux {}, kernels compiled under {}", ATTNJIT_VERSION, linux_version(),
             compiler_version(device, jit));
  print_text(describe(device));
  print_line("{}; {}", settings, count_of(failures.size(), "failure"));
  for (size_t i = 0; i < std::min(failures.size(), kReportedFailures); ++i)
    print_line("FAIL {}", without_paths(failures[i]));
  if (!results.empty()) {
    print_text("");
    print_times(results);
    print_text("");
    print_kernels(results);
  }
  print_text("```");
}

}  // namespace attnjit::cli
