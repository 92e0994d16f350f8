#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "jit/request.hpp"
#include "jit/toolchain.hpp"

// hiprtc and NVRTC come with no header files, and the host's are not in the key. These stand in.
namespace attnjit::jit {

std::vector<Header> standard_headers(Platform platform);

// Of both platforms' headers.
const cache::Key& standard_headers_digest();

// Whether it is one of the few that only declare what the compiler has built in. Their text is not
// in the key, so it may change only in ways that leave all code as it is, or that show only to a
// text for which names_runtime_macro() holds.
bool is_runtime_header(std::string_view name);
bool names_runtime_macro(std::string_view text);

// What to do about a header that a compiler's log says is missing. Empty if it says no such thing.
std::string missing_header_advice(std::string_view log);

}  // namespace attnjit::jit
