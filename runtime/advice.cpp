#include "runtime/advice.hpp"

#include <fmt/format.h>

namespace attnjit::runtime {
namespace {

std::string shell_quoted(std::string_view word) {
  std::string quoted = "'";
  for (const char c : word) quoted += c == '\'' ? "'\\''" : std::string(1, c);
  return quoted + "'";
}

std::string prewarm_command(std::string_view target, const std::filesystem::path& cache,
                            std::string_view input) {
  return fmt::format("attnjit prewarm --arch {} {}{}", target, input,
                     cache.empty() ? "" : " --cache-dir " + shell_quoted(cache.native()));
}

}  // namespace

std::string advice_for_call(const templates::Signature& call, std::string_view target,
                            const std::filesystem::path& cache) {
  return "The miss policy is `never`. With this toolchain, run: " +
         prewarm_command(target, cache, "--call " + shell_quoted(to_string(call)));
}

std::string advice_for_source(const std::filesystem::path& record, std::string_view target,
                              const std::filesystem::path& cache) {
  return fmt::format(
      "The miss policy is `never`. {} this toolchain, run: {}",
      record.empty() ? "Run the program with ATTNJIT_RECORD=job.record. Then, with" : "With",
      prewarm_command(target, cache,
                      record.empty() ? "job.record" : shell_quoted(record.native())));
}

}  // namespace attnjit::runtime
