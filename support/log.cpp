#include "support/log.hpp"

#include <pthread.h>
#include <unistd.h>

#include <atomic>
#include <cctype>
#include <mutex>

#include "support/env.hpp"
#include "support/interrupt.hpp"
#include "support/terminal.hpp"

namespace attnjit {
namespace {

LogLevel level_from_environment() {
  std::string name;
  for (const unsigned char letter : get_env("ATTNJIT_LOG").value_or("warn")) {
    if (std::isspace(letter) == 0) name += static_cast<char>(std::tolower(letter));
  }
  // Errors are returned, never logged.
  for (const char* word : {"off", "0", "no", "none", "false", "quiet", "error"}) {
    if (name == word) return LogLevel::kOff;
  }
  if (name.empty() || name == "warn" || name == "warning") return LogLevel::kWarn;
  if (name == "debug" || name == "2") return LogLevel::kDebug;
  return LogLevel::kInfo;  // whoever sets the variable wants to hear more
}

// Never destroyed: a thread may log while the process exits.
std::atomic<LogSink*> sink;
std::mutex sink_mutex;
// Another thread may be in the sink when the host forks. Waiting for it could deadlock the host.
[[maybe_unused]] const int frees_sink_after_fork =
    pthread_atfork(nullptr, nullptr, [] { new (&sink_mutex) std::mutex; });

}  // namespace

bool log_enabled(LogLevel level) { return level <= level_from_environment(); }

void log_message(LogLevel level, std::string_view message) {
  if (!log_enabled(level)) return;
  const std::string text = without_controls(message);
  if (sink.load() != nullptr) {
    const std::lock_guard lock(sink_mutex);
    if (const LogSink* current = sink.load()) return (*current)(level, text);
  }
  const std::string line =
      fmt::format("attnjit: {}{}\n", level == LogLevel::kWarn ? "warning: " : "", text);
  const NoSigpipe guard;
  [[maybe_unused]] const ssize_t ignored = write(STDERR_FILENO, line.data(), line.size());
}

void set_log_sink(LogSink new_sink) {
  const std::lock_guard lock(sink_mutex);
  delete sink.exchange(new_sink ? new LogSink(std::move(new_sink)) : nullptr);
}

}  // namespace attnjit
