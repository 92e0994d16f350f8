#include "runtime/user_request.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <map>

#include "support/error.hpp"
#include "templates/target.hpp"

namespace attnjit::runtime {
namespace {

struct TargetId {
  std::string name;
  std::string arch;
  std::map<std::string, char> features;  // '+' or '-'

  // False if it has the opposite.
  bool add(const std::string& feature, char sign) {
    return features.emplace(feature, sign).first->second == sign;
  }
};

TargetId parse_target_id(std::string_view text) {
  TargetId id{std::string(text.substr(0, text.find(':')))};
  std::string_view rest = text.substr(id.name.size());
  try {
    const templates::Target& known = templates::find_target(id.name, /*listed_only=*/true);
    // Our kernels may make do with an earlier architecture, but a user's may test __CUDA_ARCH__.
    const bool is_own_arch = known.compiler_arch.starts_with(known.name);
    id = {std::string(known.name), std::string(is_own_arch ? known.compiler_arch : known.name)};
  } catch (const Error&) {
    // Our table limits only our kernels. The compiler has the last word on this one.
    if (!text.starts_with("gfx") && !text.starts_with("sm_")) throw;
    id.arch = id.name;
  }
  while (!rest.empty()) {
    const std::string_view item = rest.substr(0, rest.find(':', 1));
    rest.remove_prefix(item.size());
    const std::string feature(item.substr(1, item.size() - 2));
    if (!id.name.starts_with("gfx") || (feature != "xnack" && feature != "sramecc") ||
        (item.back() != '+' && item.back() != '-') || !id.add(feature, item.back())) {
      fail(ErrorCode::kInvalidArgument,
           "the target '{}' has a wrong feature: AMD targets take each of sramecc and xnack once, "
           "with + or -",
           text);
    }
  }
  return id;
}

// Takes out the options that name the target, as programs written for hiprtc and NVRTC pass them.
void take_target_options(std::vector<std::string>& options, TargetId& target) {
  for (auto option = options.begin(); option != options.end();) {
    const size_t sign = option->find('=');
    const std::string flag = option->substr(0, sign);
    const auto end = option + (sign == std::string::npos && option + 1 != options.end() ? 2 : 1);
    if (flag != "--offload-arch" && flag != "--gpu-architecture" && flag != "-arch") {
      ++option;
      continue;
    }
    const std::string value = sign == std::string::npos ? *(end - 1) : option->substr(sign + 1);
    const TargetId named = parse_target_id(value);
    bool agrees = named.name == target.name;
    for (const auto& [feature, setting] : named.features) agrees &= target.add(feature, setting);
    if (!agrees) {
      fail(ErrorCode::kInvalidArgument,
           "the option '{}={}' names an architecture other than the target's: leave it out", flag,
           value);
    }
    option = options.erase(option, end);
  }
}

}  // namespace

jit::Request user_request(jit::Request request, const jit::SearchPath& search) {
  jit::gather_headers(request, search);
  std::ranges::sort(request.headers, {}, &jit::Header::name);
  std::ranges::sort(request.expressions);
  const auto repeats = std::ranges::unique(request.expressions);
  request.expressions.erase(repeats.begin(), repeats.end());
  return request;
}

jit::Request for_target(jit::Request request, std::string_view target) {
  TargetId id = parse_target_id(target);
  take_target_options(request.options, id);
  request.target = id.name;
  request.arch = id.arch;
  for (const auto& [feature, sign] : id.features) request.arch += ':' + feature + sign;

  cache::Hasher headers_digest;
  for (const jit::Header& header : request.headers) {
    headers_digest.add(header.name).add(header.text);
  }
  std::vector<cache::Part> parts = {
      {"source", cache::hash(request.source).hex().substr(0, 8)},
      {"options", fmt::format("'{}'", fmt::join(request.options, " "))},
      {"headers", headers_digest.finish().hex().substr(0, 8)},
      {"features", id.features.empty() ? "none" : request.arch.substr(id.arch.size() + 1)},
      {"expressions", fmt::format("'{}'", fmt::join(request.expressions, "; "))}};
  request.parts = [parts = std::move(parts)] { return parts; };
  return request;
}

}  // namespace attnjit::runtime
