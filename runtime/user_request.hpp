#pragma once

#include "jit/request.hpp"
#include "jit/user/includes.hpp"

namespace attnjit::runtime {

// Completes the request for a user's own source, of which `source`, `name` and perhaps `headers`,
// `options` and `expressions` are set. It is for no target yet.
jit::Request user_request(jit::Request request, const jit::SearchPath& search);

// The same for `target`: a name that templates::find_target() knows, or any other that starts with
// "gfx" or "sm_". An AMD target may have features, as in "gfx942:sramecc+:xnack-".
jit::Request for_target(jit::Request request, std::string_view target);

}  // namespace attnjit::runtime
