#include "runtime/requests.hpp"

#include <atomic>

#include "support/error.hpp"
#include "support/log.hpp"
#include "templates/source.hpp"

namespace attnjit::runtime {
namespace {

constexpr std::string_view kTileLabel = "tuned tile";

// The inputs of the key, as the explanation of a miss names them.
std::vector<cache::Part> parts_of(const templates::Variant& variant) {
  const templates::Signature& signature = variant.signature;

  cache::Hasher digest;
  digest.add(templates::template_text(variant)).add(templates::kKernelAbiVersion);
  for (const std::string& option : templates::compile_options(*variant.target)) digest.add(option);

  std::string length = variant.generic() ? "any" : std::to_string(signature.keys);
  if (signature.queries != signature.keys) length = fmt::format("{}x{}", signature.queries, length);
  return {
      {"kernel", templates::kernel_name({.target = variant.target, .kernel = variant.kernel})},
      {"dtype", fmt::format("{}{}", name_of(signature.dtype),
                            signature.precision == templates::Precision::kBF16 ? " as bf16" : "")},
      {"head dim", std::to_string(signature.head_dim)},
      {"bias", std::string(name_of(signature.bias))},
      {"mask", signature.pair_mask ? "per query and key" : "per key"},
      {"layout", signature.aligned ? "aligned" : "unaligned"},
      {"rows", signature.shared_bias ? "many" : "few"},
      {"heads", variant.generic() ? "any" : std::to_string(signature.heads)},
      {"length", std::move(length)},
      {"tile", to_string(variant.tile)},
      {"template", digest.finish().hex().substr(0, 8)}};
}

}  // namespace

jit::Request request_for(const templates::Variant& variant) {
  jit::Request request{.target = std::string(variant.target->name),
                       .arch = std::string(variant.target->compiler_arch),
                       .source = templates::source(variant),
                       .options = templates::compile_options(*variant.target),
                       .abi_version = templates::kKernelAbiVersion,
                       .name = templates::kernel_name(variant)};
  request.parts = [variant] { return parts_of(variant); };
  return request;
}

Resolved resolve(jit::Jit& jit, const templates::Variant& untuned) {
  Resolved resolved(untuned);
  const std::optional<std::string> text =
      jit.find_value(resolved.request, resolved.content, kTileLabel);
  if (!text) return resolved;
  // The value may come from anyone's bundle, and a tile that does not fit would not launch.
  try {
    templates::Variant tuned = untuned;
    tuned.tile = templates::parse_tile(*text);
    if (tuned == untuned) return resolved;
    if (templates::tile_fits(tuned)) return Resolved(tuned);
  } catch (const Error&) {
    // Reported below.
  }
  static std::atomic<bool> warned;
  log(warned.exchange(true) ? LogLevel::kInfo : LogLevel::kWarn,
      "ignoring the tuned tile of {}, which it cannot run", resolved.request.name);
  return resolved;
}

void store_tuned_tile(jit::Jit& jit, const templates::Variant& untuned,
                      const templates::Tile& tile) {
  jit.put_value(request_for(untuned), kTileLabel, to_string(tile));
}

}  // namespace attnjit::runtime
