#include "jit/runtime_version.hpp"

#include <strings.h>

#include <algorithm>
#include <cstdio>

#include "support/error.hpp"

namespace attnjit::jit {

RuntimeVersion parse_runtime_version(std::string_view text) {
  const size_t start = std::min(text.find_first_of("0123456789"), text.size());
  std::string label(text.substr(0, start));
  std::erase(label, ' ');
  const auto labelled = [&](const char* name) { return strcasecmp(label.c_str(), name) == 0; };

  const std::string numbers(text.substr(start, text.find_first_of("-+ \r\n", start) - start));
  int major = 0, minor = 0, patch = 0, end = 0;
  const int count =
      std::sscanf(numbers.c_str(), "%4d.%4d%n.%9d%n", &major, &minor, &end, &patch, &end);
  if (count >= 2 && end == std::ssize(numbers)) {
    if (labelled("NVRTC") || labelled("CUDA") || (label.empty() && major >= kOldestNvrtcMajor)) {
      return {Platform::kCuda, major, minor, fmt::format("NVRTC {}.{}", major, minor)};
    }
    if (count == 3 && (label.empty() || labelled("HIP"))) {
      return {Platform::kHip, major, minor, fmt::format("HIP {}.{}.{}", major, minor, patch)};
    }
  }
  fail(ErrorCode::kInvalidArgument,
       "'{}' is no runtime version: give HIP's three numbers, such as 7.2.53211, or NVRTC's two, "
       "such as 13.0. `attnjit doctor` shows them on a node, and so does torch.version.hip",
       text);
}

}  // namespace attnjit::jit
