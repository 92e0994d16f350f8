#pragma once

#include <map>
#include <string>

#include "jit/toolchain.hpp"

namespace attnjit::prewarm {

// Kernels serve one version of HIP or NVRTC, so commands say which they took, and why that one.
// Make this before looking for GPUs: that loads a HIP runtime, which hides what led to it.
class RuntimeOrigins {
 public:
  RuntimeOrigins();

  // The library that gives this machine its version: "/opt/rocm/lib/libamdhip64.so.6 (ROCM_PATH)".
  const std::string& of(jit::Platform platform) const { return origins_.at(platform); }

 private:
  std::map<jit::Platform, std::string> origins_;
};

}  // namespace attnjit::prewarm
