#pragma once

#include <cstdint>
#include <span>
#include <string_view>

#include "templates/device/shapes.hpp"

namespace attnjit::templates {

enum class Vendor : uint8_t { kAmd, kNvidia };

// What kernels are built on. `#include <arch/x>` is x.hpp in the first of the folders that has one.
struct Family {
  kernels::Arch arch;
  std::string_view folders;
  bool split_registers = false;  // half of a SIMD's registers hold only the sums of products
};

constexpr int kMaxThreads = 1024;  // in a block

struct Target {
  std::string_view name;           // "gfx942", "sm_90"
  std::string_view compiler_arch;  // what the compiler is given: "gfx942", "sm_90a"
  Vendor vendor;
  Family family;
  const Family* wave_family;  // for work too small for a warpgroup, if `family` has those
  int compute_units;          // of a typical product; a device reports its own
  int max_shared_bytes;       // in a block
  std::string_view products;  // space-separated product names
};

// Every supported target. References to them stay valid, so addresses may be compared.
std::span<const Target> targets();

// Accepts "gfx942", "gfx942:sramecc+:xnack-", "MI300X", "sm_90" or "h100", in any case.
// An AMD GPU that is not listed gets the vector family and a warning, unless `listed_only`. Throws
// for any other name.
const Target& find_target(std::string_view name, bool listed_only = false);

// How many chiplets, each with a cache of its own, a GPU or a partition of one has. With 0 compute
// units, the target's typical product.
int chiplets_of(const Target& target, int compute_units);

}  // namespace attnjit::templates
