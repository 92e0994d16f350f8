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

  // Converts to a pointer to any function.
  struct Symbol {
    void* address;

    template <typename Function>
    operator Function*() const {
      return reinterpret_cast<Function*>(address);
    }
  };

  // Throws if the library lacks the name.
  Symbol operator[](const std::string& name) const;

 private:
  std::filesystem::path path_;
  ErrorCode code_;
  void* handle_;
};

// The shared libraries that are loaded in this process, in load order.
std::vector<std::filesystem::path> loaded_libraries();

// The shared library or program that this code is linked into, with links resolved.
const std::filesystem::path& own_binary();

}  // namespace attnjit
