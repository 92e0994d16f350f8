#include "jit/user/standard_headers.hpp"

#include <algorithm>

#include "support/embedded.hpp"
#include "support/error.hpp"

namespace attnjit {
std::span<const EmbeddedFile> standard_files();
}

namespace attnjit::jit {
namespace {

// Each is <name.h> and <cname>. The other files of standard/ have C++ names alone.
constexpr std::string_view kCHeaders[] = {"assert",  "float",  "limits", "math",
                                          "stdbool", "stddef", "stdint", "stdlib"};

// All that device code can use of these is built in, or is in <stddef.h>.
constexpr std::string_view kBuiltInC[] = {"stdio", "string"};
constexpr std::string_view kBuiltInCuda[] = {"cuda_runtime", "cuda_runtime_api",
                                             "device_launch_parameters", "vector_functions",
                                             "vector_types"};
constexpr const char* kCudaHeader =
    "#ifndef CUDA_VERSION\n"
    "#define CUDA_VERSION (__CUDACC_VER_MAJOR__ * 1000 + __CUDACC_VER_MINOR__ * 10)\n"
    "#endif\n";

// Each has the macros that ROCm's own adds to hiprtc's. hip_runtime.h has the version too, as it
// does under hipcc.
struct HipHeader {
  std::string_view name;
  std::string_view guard;  // by which a source may ask whether it was included
  bool has_version = false;
};
constexpr HipHeader kBuiltInHip[] = {
    {"channel_descriptor", "HIP_INCLUDE_HIP_CHANNEL_DESCRIPTOR_H"},
    {"device_functions", "HIP_INCLUDE_HIP_DEVICE_FUNCTIONS_H"},
    {"driver_types"},
    {"hip_bfloat16"},
    {"hip_common"},
    {"hip_complex", "HIP_INCLUDE_HIP_HIP_COMPLEX_H"},
    {"hip_cooperative_groups", "HIP_INCLUDE_HIP_HIP_COOPERATIVE_GROUP_H", true},
    {"hip_fp16", "HIP_INCLUDE_HIP_HIP_FP16_H"},
    {"hip_math_constants", "HIP_MATH_CONSTANTS_H"},
    {"hip_runtime", "", true},
    {"hip_runtime_api", "", true},
    {"hip_texture_types", "HIP_INCLUDE_HIP_HIP_TEXTURE_TYPES_H"},
    {"hip_vector_types"},
    {"hip_version", "", true},
    {"library_types"},
    {"math_functions"},
    {"surface_types"},
    {"texture_types"}};

std::string_view between(std::string_view text, std::string_view before, std::string_view after) {
  const size_t start = text.find(before);
  if (start == std::string_view::npos) return {};
  text.remove_prefix(start + before.size());
  text = text.substr(0, text.find('\n'));
  const size_t end = text.find(after);
  return text.substr(0, end == std::string_view::npos ? 0 : end);
}

}  // namespace

std::vector<Header> standard_headers(Platform platform) {
  std::vector<Header> headers;
  const auto add_c = [&](std::string_view name, std::string_view text) {
    headers.push_back({fmt::format("{}.h", name), std::string(text)});
    headers.push_back({fmt::format("c{}", name), fmt::format("#include <{}.h>\n", name)});
  };
  // They are named "cstdint.h" and "utility.h" here, for the sake of editors and the formatter.
  for (const auto& [file, text] : standard_files()) {
    const std::string_view name = file.substr(0, file.size() - 2);
    if (name[0] == 'c' && std::ranges::count(kCHeaders, name.substr(1)) != 0) {
      add_c(name.substr(1), text);
    } else {
      headers.push_back({std::string(name), std::string(text)});
    }
  }
  for (const std::string_view name : kBuiltInC) add_c(name, "#include <stddef.h>\n");
  if (platform == Platform::kCuda) {
    for (const std::string_view name : kBuiltInCuda) headers.push_back({fmt::format("{}.h", name)});
    headers.push_back({"cuda.h", kCudaHeader});
    return headers;
  }
  for (const HipHeader& header : kBuiltInHip) {
    std::string text = "#include <attnjit_integers>\n";
    if (!header.guard.empty()) text += fmt::format("#define {}\n", header.guard);
    if (header.has_version) text += "#include <attnjit_hip_version>\n";
    headers.push_back({fmt::format("hip/{}.h", header.name), std::move(text)});
  }
  return headers;
}

const cache::Key& standard_headers_digest() {
  static const cache::Key digest = [] {
    cache::Hasher hasher;
    for (const Platform platform : {Platform::kHip, Platform::kCuda}) {
      for (const Header& header : standard_headers(platform)) {
        hasher.add(header.name).add(header.text);
      }
    }
    return hasher.finish();
  }();
  return digest;
}

bool is_runtime_header(std::string_view name) {
  return name == "hip/hip_runtime.h" || name == "hip/hip_fp16.h" || name == "hip/hip_bfloat16.h" ||
         name == "cuda_runtime.h";
}

bool names_runtime_macro(std::string_view text) {
  const auto names = [&](std::string_view macro) { return text.find(macro) != text.npos; };
  return names("HIP_VERSION") || names("__HIP_HAS_GET_PCH") || names("HIP_INCLUDE_HIP_");
}

std::string missing_header_advice(std::string_view log) {
  std::string_view name = between(log, "fatal error: '", "' file not found");
  if (name.empty()) name = between(log, " open source file \"", "\"");
  if (name.empty()) return {};
  if (name.find_first_of("./") == std::string_view::npos) {
    return fmt::format(
        "<{}> is not among the standard headers that attnjit has for device code, and the host's "
        "are out of reach: leave it out under __HIPCC_RTC__ or __CUDACC_RTC__, or supply your own",
        name);
  }
  return fmt::format(
      "The compiler sees only files that the cache key covers. Give the folder that holds {} with "
      "-I, or in include_dirs in the C API; for a header of ROCm or CUDA, that is the toolkit's "
      "include folder. If the compiler's own macros make up the name, also include it under #if 0",
      name);
}

}  // namespace attnjit::jit
