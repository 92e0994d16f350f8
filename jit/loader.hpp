#pragma once

#include <filesystem>

#include "jit/toolchain.hpp"
#include "support/dynamic_library.hpp"

namespace attnjit::jit {

// Loads a library after those in its folder that it needs. The system's loader would take another
// installation's, or find none: PyTorch's wheels hold "libhsa-runtime64.so.1" as a bare ".so" file.
DynamicLibrary load_with_neighbours(const std::filesystem::path& library, ErrorCode code);

// Loads the HIP runtime, and the comgr that it opens by name.
DynamicLibrary load_hip_runtime(const Toolchain& toolchain, ErrorCode code);

}  // namespace attnjit::jit
