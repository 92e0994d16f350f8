#pragma once

#include "jit/request.hpp"

namespace attnjit::runtime {

// What to compile for a user's own source. `target` is a name that templates::find_target() knows,
// or any other that starts with "gfx" or "sm_".
jit::Request user_request(std::string_view target, std::string name, std::string source,
                          std::vector<jit::Header> headers, std::vector<std::string> options);

}  // namespace attnjit::runtime
