#include <attnjit/attnjit.h>

#include "support/log.hpp"

using attnjit::LogLevel;

static_assert(static_cast<int>(LogLevel::kWarn) == ATTNJIT_LOG_WARNING &&
              static_cast<int>(LogLevel::kInfo) == ATTNJIT_LOG_INFO &&
              static_cast<int>(LogLevel::kDebug) == ATTNJIT_LOG_DEBUG);

attnjit_status attnjit_set_log_callback(attnjit_log_callback callback, void* user) try {
  const auto sink = [=](LogLevel level, const std::string& message) {
    callback(static_cast<attnjit_log_level>(level), message.c_str(), user);
  };
  attnjit::set_log_sink(callback != nullptr ? sink : attnjit::LogSink());
  return ATTNJIT_OK;
} catch (const std::exception&) {
  return ATTNJIT_INTERNAL_ERROR;
}
