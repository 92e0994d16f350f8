#pragma once

#include "jit/jit.hpp"
#include "templates/variant.hpp"

namespace attnjit::runtime {

// What to compile for a variant, with the tile that it has. `name` is the kernel's symbol.
jit::Request request_for(const templates::Variant& variant,
                         const std::string& borrowed_version = {});

struct Resolved {
  templates::Variant variant;
  jit::Request request;
};

// The variant with its tuned tile, if it has one, and its request; see with_tuned_tile(). Pass
// variants as make_plan() and variants_for() give them. To prewarm one:
// jit.get(resolve(jit, variant).request).
Resolved resolve(jit::Jit& jit, const templates::Variant& untuned, const std::string& model = {},
                 const std::string& borrowed_version = {});

// The cached code of the tuned tile, or else of the built-in one. With either, no call waits.
std::optional<jit::Code> find_code(jit::Jit& jit, const templates::Variant& untuned,
                                   const std::string& model = {},
                                   const std::string& borrowed_version = {});

// For each thread. Spilled registers go there.
uint32_t scratch_bytes(std::string_view code_object);

// On a node with no NVRTC, the newest version whose entries serve most of these launches' variants.
// Empty on any other node.
std::string version_to_borrow(jit::Jit& jit, std::span<const templates::Variant> launches,
                              const std::string& model);

}  // namespace attnjit::runtime
