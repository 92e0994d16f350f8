#pragma once

#include <filesystem>
#include <vector>

#include "support/error.hpp"

namespace attnjit {

// A shared library loaded at run time. It stays loaded: GPU runtimes and compilers start threads
// and register exit handlers, and do not survive being unloaded.
class DynamicLibrary {
 public:
  // Throws an Error of kind `code` with the loader's message. A bare name is searched for.
  DynamicLibrary(const std::filesystem::path& path, ErrorCode code);

  // Sets `function` to the symbol. Throws if the library lacks it.
  template <typename Function>
  void bind(Function*& function, const char* name) const {
    function = reinterpret_cast<Function*>(require(name));
  }

 private:
  void* require(const char* name) const;

  std::filesystem::path path_;
  ErrorCode code_;
  void* handle_;
};

// The shared libraries that are loaded in this process, in load order.
std::vector<std::filesystem::path> loaded_libraries();

// The shared library or program that this code is linked into, with links resolved.
const std::filesystem::path& own_binary();

}  // namespace attnjit
