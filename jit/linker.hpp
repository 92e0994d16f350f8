#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "support/dynamic_library.hpp"

namespace attnjit::jit {

// A HIP source may have this line if the text on each side of it also compiles alone. The text
// before it is then compiled to bitcode once, for all sources that begin with it.
constexpr std::string_view kLinkMarker = "\n// ---- attnjit: a unit of its own ----\n";

// Makes a code object out of LLVM bitcode with comgr, since hiprtc's own linker needs a GPU.
class Linker {
 public:
  // Empty for a comgr that lacks a function, or whose actions may have other numbers.
  static std::optional<Linker> create(const DynamicLibrary& comgr);

  // Links modules that are optimised already, tidies up and assembles. Only kernels stay visible.
  // Empty if any step fails, or if the result is no complete code object.
  std::optional<std::string> link(std::span<const std::string_view> modules,
                                  const std::string& arch) const;

 private:
  struct Handle {
    uint64_t value;
  };

  int link_bitcode_, generate_code_, link_executable_;
  int (*create_data_)(int, Handle*);
  int (*set_data_)(Handle, size_t, const char*);
  int (*set_data_name_)(Handle, const char*);
  int (*get_data_)(Handle, size_t*, char*);
  int (*release_data_)(Handle);
  int (*create_set_)(Handle*);
  int (*add_to_set_)(Handle, Handle);
  int (*get_from_set_)(Handle, int, size_t, Handle*);
  int (*destroy_set_)(Handle);
  int (*create_info_)(Handle*);
  int (*set_isa_)(Handle, const char*);
  int (*set_options_)(Handle, const char* const*, size_t);
  int (*destroy_info_)(Handle);
  int (*do_action_)(int, Handle, Handle, Handle);

  class Owned;
};

}  // namespace attnjit::jit
