#include "boundary.hpp"
#include "runtime/usage.hpp"
#include "tensors.hpp"

using namespace attnjit;
using namespace attnjit::runtime;

namespace {

constexpr std::string_view kLabel = "value";

jit::Request request_of(const Device& device, const char* name, const char* key) {
  return {.target = std::string(device.target().name),
          .source = fmt::format("{}\n{}\n{}", device.info().name, required(name, "name"),
                                required(key, "key")),
          .name = name};
}

}  // namespace

attnjit_status attnjit_put_value(attnjit_runtime* runtime, DLDevice device, const char* name,
                                 const char* key, const char* value) {
  return guarded([&] {
    const size_t size = std::strlen(required(value, "value"));
    if (size == 0 || size >= ATTNJIT_VALUE_SIZE) {
      fail(ErrorCode::kInvalidArgument, "value has {} bytes: it must have 1 to {}", size,
           ATTNJIT_VALUE_SIZE - 1);
    }
    const jit::Request request = request_of(device_of(device), name, key);
    dispatcher_of(runtime).jit().put_value(request, kLabel, value);
    note_use_of_value(request, kLabel);
  });
}

attnjit_status attnjit_find_value(attnjit_runtime* runtime, DLDevice device, const char* name,
                                  const char* key, char* value) {
  return guarded([&] {
    *required(value, "value") = '\0';
    const jit::Request request = request_of(device_of(device), name, key);
    const auto found = dispatcher_of(runtime).jit().find_value(request, kLabel);
    if (!found || found->size() >= ATTNJIT_VALUE_SIZE) return;
    value[found->copy(value, found->size())] = '\0';
    note_use_of_value(request, kLabel);
  });
}
