#include "jit/loader.hpp"

#include <dlfcn.h>

#include <set>

#include "jit/elf.hpp"
#include "support/file.hpp"

namespace attnjit::jit {
namespace {

namespace fs = std::filesystem;

// The file in `folder` that answers to a needed name, or an empty path.
fs::path neighbour(const fs::path& folder, const std::string& name) {
  if (file_status(folder / name)) return folder / name;
  const fs::path bare = folder / (name.substr(0, name.find(".so.")) + ".so");
  return dynamic_strings(bare, DT_SONAME) == std::vector{name} ? bare : fs::path();
}

DynamicLibrary load(const fs::path& library, ErrorCode code, std::set<std::string>& seen) {
  for (const std::string& name : dynamic_strings(library, DT_NEEDED)) {
    if (!seen.insert(name).second) continue;
    const fs::path file = neighbour(library.parent_path(), name);
    if (!file.empty() && dlopen(name.c_str(), RTLD_LAZY | RTLD_NOLOAD) == nullptr) {
      load(file, code, seen);
    }
  }
  return {library, code};
}

}  // namespace

DynamicLibrary load_with_neighbours(const fs::path& library, ErrorCode code) {
  // The host may need a newer C++ library than the one that lies in the system's folder.
  std::set<std::string> seen{"libstdc++.so.6", "libgcc_s.so.1"};
  return load(library, code, seen);
}

DynamicLibrary load_hip_runtime(const Toolchain& toolchain, ErrorCode code) {
  const fs::path comgr = comgr_of(toolchain);
  if (!toolchain.runtime_loaded && !comgr.empty()) load_with_neighbours(comgr, code);
  return load_with_neighbours(toolchain.runtime, code);
}

}  // namespace attnjit::jit
