#include "run/paths.hpp"

#include <cstdlib>

#include "support/env.hpp"
#include "support/error.hpp"
#include "support/file.hpp"

namespace attnjit::run {
namespace {

std::string anchored(std::string path) {
  suppress<Error>([&] { path = user_path(path); });  // whatever uses it says what is wrong
  return path;
}

}  // namespace

void export_absolute_paths() {
  for (const char* name :
       {"ATTNJIT_CACHE_DIR", "ATTNJIT_RECORD", "ATTNJIT_ROCM_PATH", "ATTNJIT_CUDA_PATH"}) {
    if (const auto path = get_env(name)) setenv(name, anchored(*path).c_str(), 1);
  }
  for (const char* name : {"ATTNJIT_BUNDLES", "ATTNJIT_TOOLCHAIN_PATH"}) {
    std::string list;
    for (const std::filesystem::path& path : split_path_list(get_env(name).value_or(""))) {
      const std::string absolute = anchored(path);
      // A list cannot hold a folder with a colon in its name.
      list += (list.empty() ? "" : ":") +
              (absolute.find(':') == absolute.npos ? absolute : path.native());
    }
    if (!list.empty()) setenv(name, list.c_str(), 1);
  }
}

}  // namespace attnjit::run
