#pragma once

#include <span>
#include <string_view>

namespace attnjit {

// A file compiled into the binary by attnjit_embed() in CMake.
struct EmbeddedFile {
  std::string_view name;
  std::string_view bytes;
};

}  // namespace attnjit
