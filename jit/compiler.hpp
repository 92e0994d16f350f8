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

  // The two libraries have the same functions under different names.
  using Program = void*;
  int (*create_)(Program*, const char*, const char*, int, const char* const*, const char* const*);
  int (*compile_)(Program, int, const char* const*);
  int (*destroy_)(Program*);
  int (*log_size_)(Program, size_t*);
  int (*log_)(Program, char*);
  int (*code_size_)(Program, size_t*);
  int (*code_)(Program, char*);
  int (*bitcode_size_)(Program, size_t*) = nullptr;
  int (*bitcode_)(Program, char*) = nullptr;
  int (*add_expression_)(Program, const char*);
  int (*lowered_name_)(Program, const char*, const char**);
  const char* (*error_string_)(int);

  Platform platform_;
  std::vector<const char*> fixed_options_;
  std::map<std::string, Features> known_archs_;  // empty if the compiler does not say
  std::optional<Linker> linker_;
  std::map<std::string, std::string> shared_bitcode_;  // by the digest of what it was made from
};

}  // namespace attnjit::jit
