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

// The variant with the tile that `attnjit tune` stored for it, if it did, and its request. Pass
// variants as make_plan() and variants_for() give them. To prewarm one:
// jit.get(resolve(jit, variant).request).
Resolved resolve(jit::Jit& jit, const templates::Variant& untuned,
                 const std::string& borrowed_version = {});

// On a node with no NVRTC, the newest version whose entries serve most of these launches' variants.
// Empty on any other node.
std::string version_to_borrow(jit::Jit& jit, std::span<const templates::Variant> launches);

// Makes resolve() give `tile`, here and wherever a bundle of this cache goes.
void store_tuned_tile(jit::Jit& jit, const templates::Variant& untuned,
                      const templates::Tile& tile);

}  // namespace attnjit::runtime
