#include "runtime/requests.hpp"

#include <algorithm>
#include <unordered_set>

#include "jit/code_object.hpp"
#include "runtime/tuning/stored.hpp"
#include "support/error.hpp"
#include "templates/source.hpp"

namespace attnjit::runtime {
namespace {

// The inputs of the key, as the explanation of a miss names them.
std::vector<cache::Part> parts_of(const templates::Variant& variant) {
  cache::Hasher digest;
  digest.add(templates::template_text(variant)).add(templates::kKernelAbiVersion);
  for (const std::string& option : templates::compile_options(*variant.target)) digest.add(option);

  std::vector<cache::Part> parts = {{"kernel", fmt::format("attnjit_{}", variant.role())}};
  for (auto& [label, value] : describe(variant.signature))
    parts.push_back({std::string(label), value});
  parts.push_back({"tile", to_string(variant.tile)});
  parts.push_back({"template", digest.finish().hex().substr(0, 8)});
  return parts;
}

}  // namespace

jit::Request request_for(const templates::Variant& variant, const std::string& borrowed_version) {
  return {.target = std::string(variant.target->name),
          .arch = std::string(variant.target->compiler_arch),
          .source = templates::source(variant),
          .options = templates::compile_options(*variant.target),
          .abi_version = templates::kKernelAbiVersion,
          .borrowed_version = borrowed_version,
          .name = templates::kernel_name(variant),
          .parts = [variant] { return parts_of(variant); }};
}

Resolved resolve(jit::Jit& jit, const templates::Variant& untuned, const std::string& model,
                 const std::string& borrowed_version) {
  const templates::Variant tuned = with_tuned_tile(jit, untuned, model, borrowed_version);
  return {tuned, request_for(tuned, borrowed_version)};
}

std::optional<jit::Code> find_code(jit::Jit& jit, const templates::Variant& untuned,
                                   const std::string& model, const std::string& borrowed_version) {
  const Resolved resolved = resolve(jit, untuned, model, borrowed_version);
  std::optional<jit::Code> code = jit.find(resolved.request);
  if (code || resolved.variant == untuned) return code;
  return jit.find(request_for(untuned, borrowed_version));
}

uint32_t scratch_bytes(std::string_view code_object) {
  uint32_t bytes = 0;
  suppress<Error>([&] {  // the driver is the judge of what cannot be read
    for (const jit::KernelInfo& kernel : jit::read_kernels(code_object))
      bytes = std::max(bytes, kernel.scratch_bytes);
  });
  return bytes;
}

std::string version_to_borrow(jit::Jit& jit, std::span<const templates::Variant> launches,
                              const std::string& model) {
  const std::unordered_set<templates::Variant, templates::VariantHash> variants(launches.begin(),
                                                                                launches.end());
  std::string best;
  std::pair<size_t, size_t> most;  // variants that are served, and that are served exactly
  for (const std::string& version :
       jit.borrowable_versions(jit::platform_of(launches[0].target->name))) {
    std::pair<size_t, size_t> found;
    for (const templates::Variant& variant : variants) {
      const bool exact = find_code(jit, variant, model, version).has_value();
      found.first += exact || find_code(jit, generic_of(variant), model, version);
      found.second += exact;
    }
    if (best.empty() || found > most) std::tie(best, most) = std::pair(version, found);
    if (most.second == variants.size()) break;
  }
  return best;
}

}  // namespace attnjit::runtime
