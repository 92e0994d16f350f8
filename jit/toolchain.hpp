#pragma once

#include <filesystem>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace attnjit::jit {

enum class Platform { kHip, kCuda };

constexpr int kOldestHipMajor = 6;
constexpr int kOldestNvrtcMajor = 12;

// "sm_90" is CUDA's, and any other target HIP's.
Platform platform_of(std::string_view target);

// The libraries of one installation. Finding them loads none of them.
struct Toolchain {
  Platform platform = Platform::kHip;
  std::filesystem::path runtime;               // libamdhip64; always empty for CUDA
  std::filesystem::path compiler;              // libhiprtc or libnvrtc; empty if there is none
  std::vector<std::filesystem::path> helpers;  // what the compiler opens by name, such as comgr
  bool runtime_loaded = false;                 // this process has loaded `runtime` already
  std::string origin;                          // what led to it, such as "ROCM_PATH"
  std::string problem;                         // why `compiler` is empty
};

// Searches in the order that docs/install.md gives. `folders` hold libraries, and come right
// after $ATTNJIT_TOOLCHAIN_PATH. Never throws for a toolchain that is absent.
Toolchain find_toolchain(Platform platform, std::span<const std::filesystem::path> folders = {});

// What the PyTorch of the active Python environment would load, if its wheels bring a toolchain.
std::optional<Toolchain> find_pytorch_toolchain(Platform platform);

// For a toolchain with no compiler: its problem, and how to get the nodes' compiler without root.
std::string no_compiler_message(const Toolchain& toolchain);

// Empty if there is none.
std::filesystem::path comgr_of(const Toolchain& toolchain);

// The files whose content decides what the compiler makes.
std::vector<std::filesystem::path> compiler_files(const Toolchain& toolchain);

// "NVRTC 13.0", if the names of the toolchain's files tell.
std::optional<std::string> version_from_file_names(const Toolchain& toolchain);

// "HIP 6.3.42134" or "NVRTC 13.0", by loading the library into this process and asking it.
// Throws Error(kCompiler) if it cannot be loaded or is too old.
std::string query_version(const Toolchain& toolchain);

// NVIDIA's disassembler, if this machine has it.
std::optional<std::filesystem::path> find_nvdisasm();

}  // namespace attnjit::jit
