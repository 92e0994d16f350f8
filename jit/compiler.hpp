#pragma once

#include <string>
#include <vector>

#include "jit/protocol.hpp"
#include "jit/toolchain.hpp"

namespace attnjit::jit {

// hiprtc or NVRTC, loaded into this process. Either can crash or exit, so this is for workers.
class Compiler {
 public:
  // Throws Error(kCompiler) if the library cannot be loaded.
  explicit Compiler(const Toolchain& toolchain);

  Reply compile(const Request& request) const;

 private:
  // The two libraries have the same functions under different names.
  using Program = void*;
  int (*create_)(Program*, const char*, const char*, int, const char* const*, const char* const*);
  int (*compile_)(Program, int, const char* const*);
  int (*destroy_)(Program*);
  int (*log_size_)(Program, size_t*);
  int (*log_)(Program, char*);
  int (*code_size_)(Program, size_t*);
  int (*code_)(Program, char*);
  const char* (*error_string_)(int);

  Platform platform_;
  std::vector<const char*> fixed_options_;
  std::vector<std::string> known_archs_;  // empty if the compiler does not say
};

}  // namespace attnjit::jit
