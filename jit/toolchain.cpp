#include "jit/toolchain.hpp"

#include <algorithm>
#include <cstdio>
#include <cstring>

#include "jit/elf.hpp"
#include "jit/loader.hpp"
#include "support/env.hpp"
#include "support/error.hpp"
#include "support/file.hpp"

namespace attnjit::jit {
namespace {

namespace fs = std::filesystem;

// The numbers after ".so": {6, 3, 42134} for "libamdhip64.so.6.3.42134-9a63ab0".
std::vector<int> so_version(const fs::path& library) {
  const std::string name = library.filename();
  std::vector<int> numbers(3);
  const size_t suffix = name.find(".so.");
  if (suffix == std::string::npos) return {};
  numbers.resize(std::max(
      0, std::sscanf(&name[suffix], ".so.%9d.%9d.%9d", &numbers[0], &numbers[1], &numbers[2])));
  return numbers;
}

bool is_library(const fs::path& file, std::string_view stem) {
  const std::string name = file.filename();
  return name == fmt::format("{}.so", stem) || name.starts_with(fmt::format("{}.so.", stem));
}

fs::path resolved(const fs::path& path) {
  std::error_code error;
  const fs::path result = fs::canonical(path, error);
  return error ? path : result;
}

// The entries whose names start with `prefix`, the highest version first: 7.10, then 7.9.
std::vector<fs::path> list(const fs::path& folder, std::string_view prefix) {
  std::vector<fs::path> paths;
  std::error_code error;
  for (fs::directory_iterator entry(folder, error), end; !error && entry != end;
       entry.increment(error)) {
    if (entry->path().filename().native().starts_with(prefix)) paths.push_back(entry->path());
  }
  std::ranges::sort(paths, [](const fs::path& a, const fs::path& b) {
    return strverscmp(a.c_str(), b.c_str()) > 0;
  });
  return paths;
}

// The newest version of a library in a folder, among those whose version starts with `wanted`.
// Wheels ship libraries with no version in their names, and these fit any.
fs::path find_library(const fs::path& folder, std::string_view stem, std::vector<int> wanted = {}) {
  fs::path best;
  for (const fs::path& file : list(folder, stem)) {
    if (!is_library(file, stem) || !file_status(file)) continue;
    const std::vector<int> version = so_version(resolved(file));
    const size_t shared = std::min(version.size(), wanted.size());
    if (!std::equal(wanted.begin(), wanted.begin() + shared, version.begin())) continue;
    if (best.empty() || version > so_version(resolved(best))) best = file;
  }
  return best;
}

// From the first of `folders` that has it, with links resolved.
fs::path find_in_any(const std::vector<fs::path>& folders, std::string_view stem,
                     const std::vector<int>& wanted) {
  for (const fs::path& folder : folders) {
    const fs::path found = find_library(folder, stem, wanted);
    if (!found.empty()) return resolved(found);
  }
  return {};
}

// A library from the same installation as `sibling`, which may be a link into that installation.
fs::path find_beside(const fs::path& sibling, std::string_view stem, size_t equal_numbers) {
  std::vector<int> version = so_version(resolved(sibling));
  version.resize(std::min(version.size(), equal_numbers));
  return find_in_any({sibling.parent_path(), resolved(sibling).parent_path()}, stem, version);
}

// Module systems such as Spack give comgr a prefix of its own.
fs::path find_comgr(const fs::path& library) {
  constexpr std::string_view kStem = "libamd_comgr";
  const fs::path runtime = resolved(library);
  const std::vector<int> version = so_version(runtime);
  std::vector<int> wanted;
  if (version.size() >= 2 && version < std::vector{6, 4}) wanted = {2};

  fs::path beside = find_in_any({library.parent_path(), runtime.parent_path()}, kStem, wanted);
  // With no version to go by, a comgr from elsewhere may be another ROCm's.
  if (!beside.empty() || version.size() < 2) return beside;

  std::string others;
  for (const int tag : {DT_RPATH, DT_RUNPATH}) {
    for (const std::string& paths : dynamic_strings(runtime, tag)) others += paths + ':';
  }
  others += get_env("LD_LIBRARY_PATH").value_or("");
  return find_in_any(split_path_list(others), kStem, wanted);
}

std::optional<fs::path> site_packages_of(fs::path path) {
  for (; path.has_relative_path(); path = path.parent_path()) {
    if (path.filename() == "site-packages" || path.filename() == "dist-packages") return path;
  }
  return std::nullopt;
}

std::vector<fs::path> site_packages_in(const fs::path& prefix) {
  std::vector<fs::path> sites;
  for (const fs::path& python : list(prefix / "lib", "python3")) {
    for (const char* name : {"site-packages", "dist-packages"}) sites.push_back(python / name);
  }
  return sites;
}

// The folders to search, in order, each with what led to it.
class Places {
 public:
  struct Place {
    fs::path folder;
    std::string origin;
  };

  const std::vector<Place>& all() const { return places_; }

  void add(const fs::path& folder, std::string_view origin) {
    if (std::ranges::find(places_, folder, &Place::folder) == places_.end()) {
      places_.push_back({folder, std::string(origin)});
    }
  }

  void add_list(const char* variable) {
    for (const fs::path& folder : get_env_paths(variable)) add(folder, variable);
  }

  void add_prefix(const fs::path& prefix, std::string_view origin) {
    if (prefix.empty()) return;
    for (const char* name : {"lib", "lib64", "lib/x86_64-linux-gnu", "lib/aarch64-linux-gnu"}) {
      add(prefix / name, origin);
    }
    // TheRock's packages have a folder for each version, and "core" is a link to the chosen one.
    add(prefix / "core/lib", origin);
    for (const fs::path& core : list(prefix, "core-")) add(core / "lib", origin);
  }

  // Where PyTorch's wheels put their toolchains.
  void add_wheels(const fs::path& site_packages) {
    constexpr std::string_view kOrigin = "Python wheel";
    add(site_packages / "torch/lib", kOrigin);
    for (const fs::path& sdk : list(site_packages, "_rocm_sdk_")) add(sdk / "lib", kOrigin);
    for (const fs::path& package : list(site_packages / "nvidia", "cu")) {
      add(package / "lib", kOrigin);
    }
  }

  void add_environment(const char* variable) {
    const fs::path prefix = get_env_path(variable);
    if (prefix.empty()) return;
    for (const fs::path& site : site_packages_in(prefix)) add_wheels(site);
    add_prefix(prefix, variable);
  }

 private:
  std::vector<Place> places_;
};

Places default_places(Platform platform, std::span<const fs::path> folders) {
  const bool hip = platform == Platform::kHip;
  Places places;
  places.add_list("ATTNJIT_TOOLCHAIN_PATH");
  for (const fs::path& folder : folders) places.add(folder, "the caller's toolchain path");

  // A job will use the toolchain of its own PyTorch, whatever else is installed.
  if (const auto site = site_packages_of(own_binary())) places.add_wheels(*site);
  std::vector<fs::path> sites;
  for (const fs::path& library : loaded_libraries()) {
    const auto site = site_packages_of(library);
    if (site && std::ranges::find(sites, *site) == sites.end()) sites.push_back(*site);
  }
  for (const fs::path& site : sites) places.add_wheels(site);

  for (const char* variable : {hip ? "ROCM_PATH" : "CUDA_HOME", hip ? "HIP_PATH" : "CUDA_PATH"}) {
    places.add_prefix(get_env_path(variable), variable);
  }
  places.add_environment("VIRTUAL_ENV");
  places.add_environment("CONDA_PREFIX");
  places.add_list("LD_LIBRARY_PATH");
  places.add_prefix(hip ? "/opt/rocm" : "/usr/local/cuda", "standard location");
  for (const fs::path& prefix : hip ? list("/opt", "rocm-") : list("/usr/local", "cuda-")) {
    places.add_prefix(prefix, "standard location");
  }
  places.add_prefix("/usr", "system libraries");
  places.add_prefix(ATTNJIT_TOOLCHAIN_HINT, "the build's toolchain hint");
  return places;
}

// The library that identifies an installation.
std::string_view main_library(Platform platform) {
  return platform == Platform::kHip ? "libamdhip64" : "libnvrtc";
}

Toolchain toolchain_around(Platform platform, const fs::path& library, std::string origin) {
  Toolchain toolchain{.platform = platform, .origin = std::move(origin)};
  if (platform == Platform::kCuda) {
    toolchain.compiler = resolved(library);
    // NVRTC opens the builtins of its own major and minor version.
    const size_t known = so_version(toolchain.compiler).size() == 3 ? 2 : 1;
    const fs::path builtins = find_beside(library, "libnvrtc-builtins", known);
    if (!builtins.empty()) toolchain.helpers.push_back(builtins);
    return toolchain;
  }
  toolchain.runtime = resolved(library);
  toolchain.compiler = find_beside(library, "libhiprtc", 2);
  if (toolchain.compiler.empty()) {
    toolchain.problem = fmt::format("There is no hiprtc beside {}", library.string());
  }
  for (const fs::path& helper :
       {find_comgr(library), find_beside(library, "libhiprtc-builtins", 2)}) {
    if (!helper.empty()) toolchain.helpers.push_back(helper);
  }
  return toolchain;
}

std::optional<Toolchain> find_in(Platform platform, const Places& places) {
  std::optional<Toolchain> too_old;  // reported only if there is nothing better
  for (const auto& [folder, origin] : places.all()) {
    const fs::path library = find_library(folder, main_library(platform));
    if (library.empty()) continue;
    Toolchain toolchain = toolchain_around(platform, library, origin);
    const std::vector<int> version = so_version(toolchain.runtime);
    if (version.empty() || version[0] >= kOldestHipMajor) return toolchain;
    if (!too_old) too_old = toolchain;
  }
  return too_old;
}

}  // namespace

Platform platform_of(std::string_view target) {
  return target.starts_with("sm_") ? Platform::kCuda : Platform::kHip;
}

Toolchain find_toolchain(Platform platform, std::span<const fs::path> folders) {
  const bool hip = platform == Platform::kHip;
  const char* variable = hip ? "ATTNJIT_ROCM_PATH" : "ATTNJIT_CUDA_PATH";
  const std::optional<std::string> chosen = get_env(variable);

  // Two HIP runtimes cannot share a process, so a loaded one beats even the user's choice.
  if (hip || !chosen) {
    for (const fs::path& library : loaded_libraries()) {
      if (!is_library(library, main_library(platform))) continue;
      Toolchain loaded = toolchain_around(platform, library, "loaded in this process");
      loaded.runtime_loaded = hip;
      return loaded;
    }
  }
  Places places;
  if (chosen) {
    places.add_prefix(get_env_path(variable), variable);
    places.add(get_env_path(variable), variable);
  } else {
    places = default_places(platform, folders);
  }
  if (auto found = find_in(platform, places)) return *found;

  Toolchain none{.platform = platform};
  none.problem = chosen ? fmt::format("{} is '{}', which holds no lib/{}.so", variable, *chosen,
                                      main_library(platform))
                        : fmt::format("{} was not found, and {} names no prefix",
                                      hip ? "ROCm" : "NVRTC", variable);
  return none;
}

std::optional<Toolchain> find_pytorch_toolchain(Platform platform) {
  std::vector<fs::path> sites;
  if (const auto site = site_packages_of(own_binary())) sites.push_back(*site);
  // The package's own `attnjit` command names the wheels on its Python's path there.
  for (const fs::path& folder : get_env_paths("ATTNJIT_TOOLCHAIN_PATH")) {
    if (const auto site = site_packages_of(folder)) sites.push_back(*site);
  }
  std::optional<fs::path> prefix = get_env("VIRTUAL_ENV");
  if (!prefix) prefix = get_env("CONDA_PREFIX");
  for (const fs::path& folder : split_path_list(get_env("PATH").value_or(""))) {
    if (!prefix && file_status(folder / "python3")) prefix = folder / "..";
  }
  if (prefix) std::ranges::copy(site_packages_in(*prefix), std::back_inserter(sites));

  for (const fs::path& site : sites) {
    if (!file_status(site / "torch/lib")) continue;
    Places places;
    places.add_wheels(site);
    return find_in(platform, places);
  }
  return std::nullopt;
}

std::string no_compiler_message(const Toolchain& toolchain) {
  const bool hip = toolchain.platform == Platform::kHip;
  return fmt::format(
      "{}. Kernels must be compiled by the {} version that the job's nodes have. To get it without "
      "root, install the job's own PyTorch wheel in the active Python environment, or run attnjit "
      "in the job's container, or install conda-forge's {} and set {} to its prefix",
      toolchain.problem, hip ? "ROCm" : "NVRTC", hip ? "hip-runtime-amd" : "cuda-nvrtc",
      hip ? "ATTNJIT_ROCM_PATH" : "ATTNJIT_CUDA_PATH");
}

fs::path comgr_of(const Toolchain& toolchain) {
  const auto found = std::ranges::find_if(
      toolchain.helpers, [](const fs::path& helper) { return is_library(helper, "libamd_comgr"); });
  return found == toolchain.helpers.end() ? fs::path() : *found;
}

std::vector<fs::path> compiler_files(const Toolchain& toolchain) {
  if (toolchain.compiler.empty()) return {};
  std::vector<fs::path> files = toolchain.helpers;
  files.push_back(toolchain.compiler);
  // Distributions link comgr to a shared LLVM, which they can update alone.
  const fs::path comgr = comgr_of(toolchain);
  if (comgr.empty()) return files;
  for (const std::string& name : dynamic_strings(comgr, DT_NEEDED)) {
    if (!name.starts_with("libLLVM") && !name.starts_with("libclang")) continue;
    for (const char* folder : {".", "llvm/lib"}) {
      const fs::path library = comgr.parent_path() / folder / name;
      if (file_status(library)) files.push_back(resolved(library));
    }
  }
  return files;
}

std::optional<std::string> version_from_file_names(const Toolchain& toolchain) {
  // The last number in a HIP library's name is the package's, not the runtime's.
  if (toolchain.platform == Platform::kHip) return std::nullopt;
  std::vector<int> version = so_version(toolchain.compiler);
  // A wheel has libnvrtc.so.12 beside libnvrtc-builtins.so.12.8.
  if (version.size() < 3) {
    version = toolchain.helpers.empty() ? std::vector<int>() : so_version(toolchain.helpers[0]);
  }
  if (version.size() < 2) return std::nullopt;
  return fmt::format("NVRTC {}.{}", version[0], version[1]);
}

std::string query_version(const Toolchain& toolchain) {
  int major = 0, minor = 0;
  if (toolchain.platform == Platform::kCuda) {
    int (*get)(int*, int*) =
        DynamicLibrary(toolchain.compiler, ErrorCode::kCompiler)["nvrtcVersion"];
    get(&major, &minor);
    return fmt::format("NVRTC {}.{}", major, minor);
  }
  const DynamicLibrary runtime = load_with_neighbours(toolchain.runtime, ErrorCode::kCompiler);
  int (*get)(int*) = runtime["hipRuntimeGetVersion"];
  int number = 0;
  const int status = get(&number);
  major = number / 10'000'000;
  minor = number / 100'000 % 100;
  // ROCm 5 does not answer on a machine with no GPU.
  if (const auto named = so_version(toolchain.runtime); number == 0 && named.size() >= 2) {
    major = named[0];
    minor = named[1];
  }
  if (major != 0 && major < kOldestHipMajor) {
    fail(ErrorCode::kCompiler,
         "{} is from ROCm {}.{}, which is too old: install ROCm {} or later, and set "
         "ATTNJIT_ROCM_PATH to its prefix",
         toolchain.runtime.string(), major, minor, kOldestHipMajor);
  }
  if (number == 0) {
    fail(ErrorCode::kCompiler, "{} does not tell its version (HIP error {})",
         toolchain.runtime.string(), status);
  }
  return fmt::format("HIP {}.{}.{}", major, minor, number % 100'000);
}

std::optional<fs::path> find_nvdisasm() {
  std::vector<fs::path> folders = split_path_list(get_env("PATH").value_or(""));
  const fs::path nvrtc = find_toolchain(Platform::kCuda).compiler;
  if (!nvrtc.empty()) {
    folders.push_back(nvrtc.parent_path() / "../bin");
    folders.push_back(nvrtc.parent_path() / "../../../bin");  // from targets/*/lib
  }
  if (const auto site = site_packages_of(nvrtc)) {
    folders.push_back(*site / "triton/backends/nvidia/bin");
  }
  folders.emplace_back("/usr/local/cuda/bin");
  for (const fs::path& folder : folders) {
    if (file_status(folder / "nvdisasm")) return folder / "nvdisasm";
  }
  return std::nullopt;
}

}  // namespace attnjit::jit
