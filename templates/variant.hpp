#pragma once

#include <cstddef>
#include <string>
#include <vector>

#include "templates/signature.hpp"
#include "templates/target.hpp"
#include "templates/tile.hpp"

namespace attnjit::templates {

struct KernelSpec;

// One kernel to compile. Fields of the signature that the kernel ignores are reset, so equal
// sources have equal variants.
struct Variant {
  const Target* target = nullptr;
  Signature signature;
  Tile tile;
  int kernel = 0;

  // A generic variant takes the lengths as arguments.
  bool generic() const;
  const KernelSpec& spec() const;
  std::string_view role() const;  // such as "forward"
  bool operator==(const Variant&) const = default;
};

struct VariantHash {
  size_t operator()(const Variant& variant) const noexcept;
};

// The variant that gives the same bits for any length. A generic variant is its own.
Variant generic_of(const Variant& variant);

// Every variant that a call with this signature may launch, whatever its row count, with their
// generic variants. No repeats. The first is the main kernel for many rows. Throws as validate().
std::vector<Variant> variants_for(const Target& target, const Signature& signature);

// For Operation::variants: those that a call with this signature launches, and those of
// example_call(). The ones with a tile come first, and all are generic if the signature is.
std::vector<Variant> planned_variants(const Target& target, const Signature& signature,
                                      const Problem& example);
std::vector<Variant> example_variants(const Target& target, const Signature& signature);

}  // namespace attnjit::templates
