#include "support/dynamic_library.hpp"

#include <dlfcn.h>
#include <link.h>

namespace attnjit {
namespace fs = std::filesystem;

DynamicLibrary::DynamicLibrary(const fs::path& path, ErrorCode code)
    : path_(path), code_(code), handle_(dlopen(path.c_str(), RTLD_LAZY | RTLD_LOCAL)) {
  if (handle_ == nullptr) fail(code, "cannot load {}: {}", path.string(), dlerror());
}

DynamicLibrary::Symbol DynamicLibrary::operator[](const std::string& name) const {
  void* symbol = dlsym(handle_, name.c_str());
  if (symbol == nullptr) {
    fail(code_, "{} has no function {}: it is too old or damaged", path_.string(), name);
  }
  return {symbol};
}

std::vector<fs::path> loaded_libraries() {
  std::vector<fs::path> paths;
  dl_iterate_phdr(
      [](dl_phdr_info* info, size_t, void* result) {
        if (info->dlpi_name != nullptr && *info->dlpi_name != '\0') {
          static_cast<std::vector<fs::path>*>(result)->emplace_back(info->dlpi_name);
        }
        return 0;
      },
      &paths);
  return paths;
}

const fs::path& own_binary() {
  static const fs::path* const path = [] {
    Dl_info info;
    link_map* map = nullptr;
    const bool in_library = dladdr1(reinterpret_cast<void*>(&loaded_libraries), &info,
                                    reinterpret_cast<void**>(&map), RTLD_DL_LINKMAP) != 0 &&
                            *map->l_name != '\0';
    std::error_code ignored;
    return new fs::path(fs::canonical(in_library ? map->l_name : "/proc/self/exe", ignored));
  }();
  return *path;
}

namespace {

// A library loaded by a relative path must look itself up before the host changes directory.
[[maybe_unused]] const fs::path& resolved_at_load = own_binary();

}  // namespace
}  // namespace attnjit
