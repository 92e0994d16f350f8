#pragma once

#include <functional>
#include <string>
#include <vector>

#include "cache/entry.hpp"

namespace attnjit::jit {

constexpr size_t kMaxSourceBytes = 32 << 20;  // with the headers

struct Header {
  std::string name;  // as an #include spells it
  std::string text;
  bool operator==(const Header&) const = default;
};

// One translation unit for one target.
struct Request {
  // These make the key, with the runtime version.
  std::string target;  // "gfx942", "sm_90"
  std::string arch;    // what the compiler is told, such as "sm_90a"; empty means `target`
  std::string source;
  std::vector<Header> headers;
  std::vector<std::string> options;  // in order, without the one that names the architecture
  int abi_version = 0;
  std::vector<std::string> include_dirs;  // among the headers' names; searched after their root
  std::vector<std::string> expressions;   // such as "scale<float>", to instantiate and to name
  bool open_includes = false;  // it may include more than `headers`, so the standard ones are keyed

  // One of Jit::borrowable_versions(), to look under that alone. Kernels that work together must
  // come from one NVRTC. A node that has a version of its own ignores it.
  std::string borrowed_version;

  // These describe the entry in listings and in the explanation of a miss.
  std::string name;
  std::function<std::vector<cache::Part>()> parts;  // may be empty; a look-up does not call it
};

// What the compiler is told to compile for.
inline const std::string& arch_of(const Request& request) {
  return request.arch.empty() ? request.target : request.arch;
}

// How many ".." a header's name starts with, once the others are resolved.
int levels_up(const std::string& name);

// Throws Error(kInvalidArgument) for a request that no compiler should be given, such as one whose
// options would read files that the key does not cover.
void validate(const Request& request);

// The digest of every input of the key but the runtime version.
cache::Key content_digest(const Request& request);

// `runtime_version` is such as "HIP 6.3.42134" or "NVRTC 13.0".
cache::Key make_key(const cache::Key& content, std::string_view runtime_version);

}  // namespace attnjit::jit
