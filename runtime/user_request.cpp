#include "runtime/user_request.hpp"

#include <fmt/ranges.h>

#include <algorithm>

#include "support/error.hpp"
#include "templates/target.hpp"

namespace attnjit::runtime {

jit::Request user_request(std::string_view target, std::string name, std::string source,
                          std::vector<jit::Header> headers, std::vector<std::string> options) {
  jit::Request request{.source = std::move(source),
                       .headers = std::move(headers),
                       .options = std::move(options),
                       .name = std::move(name)};
  try {
    const templates::Target& known = templates::find_target(target);
    request.target = known.name;
    request.arch = known.compiler_arch;
  } catch (const Error&) {
    // Our table limits only our kernels. The compiler has the last word on this one.
    if (!target.starts_with("gfx") && !target.starts_with("sm_")) throw;
    request.target = target.substr(0, target.find(':'));
  }

  std::ranges::sort(request.headers, {}, &jit::Header::name);
  cache::Hasher headers_digest;
  for (const jit::Header& header : request.headers)
    headers_digest.add(header.name).add(header.text);
  const std::vector<cache::Part> parts = {
      {"source", cache::hash(request.source).hex().substr(0, 8)},
      {"options", fmt::format("'{}'", fmt::join(request.options, " "))},
      {"headers", headers_digest.finish().hex().substr(0, 8)}};
  request.parts = [parts] { return parts; };
  return request;
}

}  // namespace attnjit::runtime
