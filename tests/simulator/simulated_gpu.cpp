// The wave simulator behind the mock HIP driver. The mock compiler's "code object" holds its
// source, so a launch can run the very kernel that the runtime chose, on the host's own memory.

#include <array>
#include <exception>
#include <string>
#include <string_view>
#include <unordered_map>

#include "mocks/driver.hpp"
#include "simulator/block.hpp"
#include "simulator/simulator.hpp"

namespace attnjit::simulator {
namespace {

void run_launch(const mocks::Launch& launch) {
  const templates::Target& target =
      templates::find_target(launch.device == 0 ? "gfx942" : "gfx1100");
  static std::unordered_map<const char*, HostKernel> kernels;  // the driver frees no module
  HostKernel& kernel = kernels[launch.code];
  if (kernel.entry == nullptr) {
    const std::string_view code = launch.code;  // the options and variables come first
    const std::string source(code.substr(code.find("#define AMD")));
    kernel = build(target.vendor, source, launch.kernel, Sanitizers::kOff);
  }
  using Bytes = std::array<std::byte, templates::kMaxParameterBytes>;
  const Bytes parameter = *static_cast<const Bytes*>(launch.parameter);
  run({.grid = {launch.blocks_x, launch.blocks_y, 1},
       .threads = launch.threads,
       .wave_size = static_cast<uint32_t>(target.family.arch.wave_size),
       .dynamic_shared_bytes = launch.shared_bytes,
       .max_shared_bytes = static_cast<uint32_t>(target.max_shared_bytes),
       .kernel = [&] { reinterpret_cast<void (*)(Bytes)>(kernel.entry)(parameter); }});
}

}  // namespace
}  // namespace attnjit::simulator

extern "C" {

// Gives the kernel's fault, or null.
__attribute__((visibility("default"))) const char* simulate(const attnjit::mocks::Launch* launch) {
  static std::string fault;
  try {
    attnjit::simulator::run_launch(*launch);
    return nullptr;
  } catch (const std::exception& error) {
    fault = error.what();
    return fault.c_str();
  }
}

// What the simulator asks of the sanitizer. Here no memory is poisoned.
void __asan_poison_memory_region(const volatile void*, size_t) {}
void __asan_unpoison_memory_region(const volatile void*, size_t) {}
void* __asan_region_is_poisoned(void*, size_t) { return nullptr; }
}
