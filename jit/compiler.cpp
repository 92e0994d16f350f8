#include "jit/compiler.hpp"

#include <algorithm>

#include "support/dynamic_library.hpp"

namespace attnjit::jit {
namespace {

// "gfx942" and the like, from names such as "amdgcn-amd-amdhsa--gfx942".
std::vector<std::string> comgr_archs(const DynamicLibrary& comgr) {
  int (*get_count)(size_t*);
  int (*get_name)(size_t, const char**);
  comgr.bind(get_count, "amd_comgr_get_isa_count");
  comgr.bind(get_name, "amd_comgr_get_isa_name");
  std::vector<std::string> archs;
  size_t count = 0;
  get_count(&count);
  for (size_t i = 0; i < count; ++i) {
    const char* name = nullptr;
    if (get_name(i, &name) != 0) continue;
    const std::string_view isa = name;
    const size_t start = isa.rfind("gfx");
    if (start != isa.npos) archs.emplace_back(isa.substr(start, isa.find(':', start) - start));
  }
  return archs;
}

// Ordinary sources include these, but the compilers have them built in and find no such file.
std::vector<const char*> built_in_headers(Platform platform) {
  if (platform == Platform::kCuda) return {"cuda_runtime.h"};
  return {"hip/hip_runtime.h", "hip/hip_fp16.h", "hip/hip_bfloat16.h"};
}

bool needs_stand_in(const Request& request, std::string_view name) {
  bool mentioned = request.source.find(name) != std::string::npos;
  for (const Header& header : request.headers) {
    if (header.name == name) return false;
    mentioned |= header.text.find(name) != std::string::npos;
  }
  return mentioned;
}

// hiprtc names files as "/tmp/.../comgr-3dc6dd/input/kernel.hip", in a folder that is soon gone.
std::string without_temporary_paths(std::string log) {
  for (size_t at = 0; (at = log.find("/comgr-", at)) != std::string::npos;) {
    const size_t start = log.find_last_of(" \n'\"", at) + 1;
    const size_t folder_end = log.find('/', at + 1);
    const size_t end = folder_end == std::string::npos ? folder_end : log.find('/', folder_end + 1);
    if (end > log.find_first_of(" \n", at) || end == std::string::npos) {
      ++at;
    } else {
      log.erase(start, end + 1 - start);
      at = start;
    }
  }
  return log;
}

}  // namespace

Compiler::Compiler(const Toolchain& toolchain) : platform_(toolchain.platform) {
  // The compiler opens these by name, and outside the loader's path would not find them.
  for (const std::filesystem::path& path : toolchain.helpers) {
    const DynamicLibrary helper(path, ErrorCode::kCompiler);
    if (path.filename().native().starts_with("libamd_comgr")) known_archs_ = comgr_archs(helper);
  }
  const DynamicLibrary library(toolchain.compiler, ErrorCode::kCompiler);
  const bool hip = platform_ == Platform::kHip;
  const auto bind = [&](auto& function, std::string_view name) {
    library.bind(function, fmt::format("{}{}", hip ? "hiprtc" : "nvrtc", name).c_str());
  };
  bind(create_, "CreateProgram");
  bind(compile_, "CompileProgram");
  bind(destroy_, "DestroyProgram");
  bind(log_size_, "GetProgramLogSize");
  bind(log_, "GetProgramLog");
  bind(code_size_, hip ? "GetCodeSize" : "GetCUBINSize");
  bind(code_, hip ? "GetCode" : "GetCUBIN");
  bind(error_string_, "GetErrorString");

  if (hip) {
    fixed_options_ = {"-fuse-cuid=none"};  // or equal compiles give different bytes
    return;
  }
  // Since 12.9 NVRTC has a cache of its own, for which it starts the CUDA driver.
  int (*get_version)(int*, int*);
  bind(get_version, "Version");
  int major = 0, minor = 0;
  get_version(&major, &minor);
  if (std::pair(major, minor) >= std::pair(12, 9)) fixed_options_ = {"--no-cache"};
}

Reply Compiler::compile(const Request& request) const {
  const bool hip = platform_ == Platform::kHip;
  const std::string& arch = request.arch.empty() ? request.target : request.arch;
  // hiprtc would crash.
  if (!known_archs_.empty() && std::ranges::count(known_archs_, arch) == 0) {
    return {.error = fmt::format("this ROCm does not know the target {}; a later one may", arch)};
  }

  std::vector<const char*> names, texts;
  for (const Header& header : request.headers) {
    names.push_back(header.name.c_str());
    texts.push_back(header.text.c_str());
  }
  for (const char* name : built_in_headers(platform_)) {
    if (!needs_stand_in(request, name)) continue;
    names.push_back(name);
    texts.push_back("\n");
  }

  const std::string arch_option = (hip ? "--offload-arch=" : "--gpu-architecture=") + arch;
  std::vector<const char*> options{arch_option.c_str()};
  options.insert(options.end(), fixed_options_.begin(), fixed_options_.end());
  for (const std::string& option : request.options) options.push_back(option.c_str());

  Program program = nullptr;
  int status = create_(&program, request.source.c_str(), hip ? "kernel.hip" : "kernel.cu",
                       static_cast<int>(names.size()), texts.data(), names.data());
  if (status != 0) return {.error = error_string_(status)};

  Reply reply;
  status = compile_(program, static_cast<int>(options.size()), options.data());
  if (size_t size = 0; log_size_(program, &size) == 0 && size > 0) {
    reply.log.resize(size);
    log_(program, reply.log.data());
    reply.log.resize(std::min({reply.log.find('\0'), size, kMaxLogBytes}));
    reply.log = without_temporary_paths(std::move(reply.log));
  }
  size_t size = 0;
  if (status == 0) status = code_size_(program, &size);
  if (status == 0) {
    reply.result.resize(size);
    status = code_(program, reply.result.data());
  }
  destroy_(&program);

  if (status != 0) {
    reply.error = error_string_(status);
  } else if (size == 0) {
    reply.error = "it made no code object";
  }
  return reply;
}

}  // namespace attnjit::jit
