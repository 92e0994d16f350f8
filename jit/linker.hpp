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

  Linker(DynamicLibrary comgr, size_t major) : comgr_(std::move(comgr)), major_(major) {}

  DynamicLibrary comgr_;
  size_t major_;
  int link_bitcode_ = major_ == 3 ? 0x3 : 0x4;
  int generate_code_ = major_ == 3 ? 0x4 : 0x6;
  int link_executable_ = major_ == 3 ? 0x7 : 0x9;
  int (*create_data_)(int, Handle*) = comgr_["amd_comgr_create_data"];
  int (*set_data_)(Handle, size_t, const char*) = comgr_["amd_comgr_set_data"];
  int (*set_data_name_)(Handle, const char*) = comgr_["amd_comgr_set_data_name"];
  int (*get_data_)(Handle, size_t*, char*) = comgr_["amd_comgr_get_data"];
  int (*release_data_)(Handle) = comgr_["amd_comgr_release_data"];
  int (*create_set_)(Handle*) = comgr_["amd_comgr_create_data_set"];
  int (*add_to_set_)(Handle, Handle) = comgr_["amd_comgr_data_set_add"];
  int (*get_from_set_)(Handle, int, size_t, Handle*) = comgr_["amd_comgr_action_data_get_data"];
  int (*destroy_set_)(Handle) = comgr_["amd_comgr_destroy_data_set"];
  int (*create_info_)(Handle*) = comgr_["amd_comgr_create_action_info"];
  int (*set_isa_)(Handle, const char*) = comgr_["amd_comgr_action_info_set_isa_name"];
  int (*set_options_)(Handle, const char* const*,
                      size_t) = comgr_["amd_comgr_action_info_set_option_list"];
  int (*destroy_info_)(Handle) = comgr_["amd_comgr_destroy_action_info"];
  int (*do_action_)(int, Handle, Handle, Handle) = comgr_["amd_comgr_do_action"];

  class Owned;
};

}  // namespace attnjit::jit
