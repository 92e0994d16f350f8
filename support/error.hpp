#pragma once

#include <fmt/format.h>

#include <stdexcept>
#include <string>
#include <utility>

namespace attnjit {

// The values are those of attnjit_status in the C API.
enum class ErrorCode {
  kInvalidArgument = 1,  // bad usage or input
  kUnsupported = 2,      // valid, but past a stated limit
  kNotCached = 3,        // a kernel is missing and may not be compiled
  kCompiler = 4,         // no compiler, or it failed, crashed or hung
  kDevice = 5,           // no driver or GPU, or the driver refused
  kStorage = 6,          // a file, database or remote store failed
  kInternal = 7,
};

// The one exception type. Its message says what failed, on what, and what to do.
class Error : public std::runtime_error {
 public:
  Error(ErrorCode code, const std::string& message) : std::runtime_error(message), code_(code) {}
  ErrorCode code() const { return code_; }

 private:
  ErrorCode code_;
};

// Throws an Error with a formatted message.
template <typename... Args>
[[noreturn]] void fail(ErrorCode code, fmt::format_string<Args...> format, Args&&... args) {
  throw Error(code, fmt::format(format, std::forward<Args>(args)...));
}

// Runs `work`, and drops any `Exception` that it throws. The caller's comment says why it may.
template <typename Exception>
void suppress(const auto& work) try {
  work();
} catch (const Exception&) {  // NOLINT(bugprone-empty-catch)
}

}  // namespace attnjit
