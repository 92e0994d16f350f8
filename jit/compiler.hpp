#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "jit/linker.hpp"
#include "jit/protocol.hpp"
#include "jit/toolchain.hpp"

namespace attnjit::jit {

using Features = std::set<std::string>;  // such as "xnack"

// hiprtc or NVRTC, loaded into this process. Either can crash or exit, so this is for workers.
class Compiler {
 public:
  // Throws Error(kCompiler) if the library cannot be loaded.
  explicit Compiler(const Toolchain& toolchain);

  // Makes `header_folder`, and removes it.
  Reply compile(Request request, const std::filesystem::path& header_folder);

 private:
  enum class Output { kCodeObject, kSharedBitcode, kOwnBitcode };

  std::string target_problem(const std::string& arch) const;
  Reply compile_unit(const Request& request, const std::string& source, Output output) const;

  // Empty if the source has no kLinkMarker, or its halves do not compile and link.
  std::optional<Reply> compile_halves(const Request& request);

  // Also sets what comgr provides: `known_archs_` and `linker_`.
  DynamicLibrary load(const Toolchain& toolchain);

  // The two libraries have the same functions under different names.
  DynamicLibrary::Symbol symbol(const std::string& name) const {
    return library_[(hip_ ? "hiprtc" : "nvrtc") + name];
  }

  bool hip_;
  std::map<std::string, Features> known_archs_;  // empty if the compiler does not say
  std::optional<Linker> linker_;
  DynamicLibrary library_;

  using Program = void*;
  int (*create_)(Program*, const char*, const char*, int, const char* const*,
                 const char* const*) = symbol("CreateProgram");
  int (*compile_)(Program, int, const char* const*) = symbol("CompileProgram");
  int (*destroy_)(Program*) = symbol("DestroyProgram");
  int (*log_size_)(Program, size_t*) = symbol("GetProgramLogSize");
  int (*log_)(Program, char*) = symbol("GetProgramLog");
  int (*code_size_)(Program, size_t*) = symbol(hip_ ? "GetCodeSize" : "GetCUBINSize");
  int (*code_)(Program, char*) = symbol(hip_ ? "GetCode" : "GetCUBIN");
  int (*add_expression_)(Program, const char*) = symbol("AddNameExpression");
  int (*lowered_name_)(Program, const char*, const char**) = symbol("GetLoweredName");
  const char* (*error_string_)(int) = symbol("GetErrorString");
  int (*bitcode_size_)(Program, size_t*) = nullptr;
  int (*bitcode_)(Program, char*) = nullptr;

  std::vector<const char*> fixed_options_;
  std::map<std::string, std::string> shared_bitcode_;  // by the digest of what it was made from
};

}  // namespace attnjit::jit
