#pragma once

#include <attnjit/attnjit.h>

#include <algorithm>
#include <cstring>

#include "runtime/dispatcher.hpp"
#include "support/error.hpp"

// What the functions of the C API share.
namespace attnjit::runtime {

Dispatcher& dispatcher_of(attnjit_runtime* runtime);

// Sets attnjit_last_error(), and returns `status`.
attnjit_status report(attnjit_status status, const char* message) noexcept;

template <typename Body>
attnjit_status guarded(const Body& body) noexcept {
  try {
    body();
    return ATTNJIT_OK;
  } catch (const Error& error) {
    return report(static_cast<attnjit_status>(error.code()), error.what());
  } catch (const std::exception& error) {
    return report(ATTNJIT_INTERNAL_ERROR, error.what());
  } catch (...) {
    return report(ATTNJIT_INTERNAL_ERROR, "an unknown exception");
  }
}

template <typename T>
T* required(T* pointer, const char* name) {
  if (pointer == nullptr) fail(ErrorCode::kInvalidArgument, "{} is null", name);
  return pointer;
}

inline void check_struct_size(size_t size, const char* type) {
  constexpr size_t kLargest = 4096;
  if (size <= sizeof(size_t) || size > kLargest || size % sizeof(void*) != 0) {
    fail(ErrorCode::kInvalidArgument, "struct_size is {}: set it to sizeof({})", size, type);
  }
}

// The struct as this release knows it, from a caller built against an earlier or a later one.
template <typename Struct>
Struct read_struct(const Struct* given, const char* type) {
  const size_t size = required(given, type)->struct_size;
  check_struct_size(size, type);
  Struct known{};
  std::memcpy(&known, given, std::min(size, sizeof known));
  for (size_t i = sizeof known; i < size; ++i) {
    if (reinterpret_cast<const char*>(given)[i] != 0) {
      fail(ErrorCode::kUnsupported, "{} sets a field that attnjit {} does not have", type,
           attnjit_version());
    }
  }
  return known;
}

}  // namespace attnjit::runtime
