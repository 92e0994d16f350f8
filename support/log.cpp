#include "support/log.hpp"

#include <unistd.h>

#include <atomic>
#include <mutex>

#include "support/env.hpp"

namespace attnjit {
namespace {

LogLevel level_from_environment() {
  const std::string name = get_env("ATTNJIT_LOG").value_or("warn");
  if (name == "off" || name == "0") return LogLevel::kOff;
  if (name == "warn" || name == "warning") return LogLevel::kWarn;
  if (name == "debug" || name == "2") return LogLevel::kDebug;
  return LogLevel::kInfo;  // whoever sets the variable wants to hear more
}

// Never destroyed: a thread may log while the process exits.
std::atomic<LogSink*> sink;
std::mutex sink_mutex;

}  // namespace

bool log_enabled(LogLevel level) { return level <= level_from_environment(); }

void log_message(LogLevel level, std::string_view message) {
  if (!log_enabled(level)) return;
  // Without a sink no lock is taken, so a forked child can log too.
  if (sink.load() != nullptr) {
    const std::lock_guard lock(sink_mutex);
    if (const LogSink* current = sink.load()) return (*current)(level, message);
  }
  const std::string line =
      fmt::format("attnjit: {}{}\n", level == LogLevel::kWarn ? "warning: " : "", message);
  [[maybe_unused]] const ssize_t ignored = write(STDERR_FILENO, line.data(), line.size());
}

void set_log_sink(LogSink new_sink) {
  const std::lock_guard lock(sink_mutex);
  delete sink.exchange(new_sink ? new LogSink(std::move(new_sink)) : nullptr);
}

}  // namespace attnjit
