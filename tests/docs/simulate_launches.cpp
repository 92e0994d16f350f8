// Hands each launch of the mock driver to the wave simulator, and ends the program on a fault.

#include <dlfcn.h>

#include <cstdio>
#include <cstdlib>

#include "mocks/driver.hpp"

using attnjit::mocks::Launch;

extern "C" void mock_observe(void (*observe)(const Launch*));

namespace {

void simulate_launch(const Launch* launch) {
  // The kernels that the simulator builds and loads need its symbols.
  static void* const library = dlopen(SIMULATED_GPU, RTLD_NOW | RTLD_GLOBAL);
  using Simulate = const char* (*)(const Launch*);
  const char* fault = library != nullptr
                          ? reinterpret_cast<Simulate>(dlsym(library, "simulate"))(launch)
                          : dlerror();
  if (fault != nullptr) {
    std::fprintf(stderr, "%s: %s\n", launch->kernel, fault);
    std::abort();
  }
}

[[gnu::constructor]] void observe_launches() { mock_observe(simulate_launch); }

}  // namespace
