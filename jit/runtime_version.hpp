#pragma once

#include <string>
#include <string_view>

#include "jit/toolchain.hpp"

namespace attnjit::jit {

struct RuntimeVersion {
  Platform platform;
  int major, minor;
  std::string name;  // as keys hold it: "HIP 6.3.42134", "NVRTC 13.0"
};

// Reads a version as `attnjit doctor` or PyTorch shows it, with or without "HIP" or "NVRTC", and
// with or without a build's hash. Throws Error(kInvalidArgument).
RuntimeVersion parse_runtime_version(std::string_view text);

}  // namespace attnjit::jit
