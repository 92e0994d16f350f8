#include "prewarm/runtimes.hpp"

#include <fmt/format.h>

namespace attnjit::prewarm {

RuntimeOrigins::RuntimeOrigins() {
  for (const jit::Platform platform : {jit::Platform::kHip, jit::Platform::kCuda}) {
    const jit::Toolchain toolchain = jit::find_toolchain(platform);
    const auto& library = toolchain.runtime.empty() ? toolchain.compiler : toolchain.runtime;
    origins_[platform] = fmt::format("{} ({})", library.string(), toolchain.origin);
  }
}

}  // namespace attnjit::prewarm
