#pragma once

#include <fmt/format.h>

#include <functional>
#include <string>
#include <string_view>

namespace attnjit {

// $ATTNJIT_LOG is off, warn (the default), info or debug, in any case.
enum class LogLevel { kOff, kWarn, kInfo, kDebug };

bool log_enabled(LogLevel level);

// Writes one line to stderr, or to the sink, if the level is enabled. A message may quote a bundle,
// so control characters are escaped.
void log_message(LogLevel level, std::string_view message);

// Takes the lines in place of stderr, on any thread, one at a time. Empty restores stderr.
using LogSink = std::function<void(LogLevel, const std::string&)>;
void set_log_sink(LogSink sink);

template <typename... Args>
void log(LogLevel level, fmt::format_string<Args...> format, Args&&... args) {
  if (log_enabled(level)) log_message(level, fmt::format(format, std::forward<Args>(args)...));
}

}  // namespace attnjit
