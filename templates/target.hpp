#pragma once

#include <cstdint>
#include <span>
#include <string_view>

namespace attnjit::templates {

enum class Vendor : uint8_t { kAmd, kNvidia };

// Which architecture layer the kernels are built on.
enum class Family : uint8_t { kCdna, kRdna3, kRdna4, kVector, kMma, kHopper };

struct Target {
  std::string_view name;           // "gfx942", "sm_90"
  std::string_view compiler_arch;  // what the compiler is given: "gfx942", "sm_90a"
  Vendor vendor;
  Family family;
  int wave_size;
  int max_threads;            // in a block
  int max_shared_bytes;       // in a block
  std::string_view products;  // space-separated product names
};

// Every supported target. References to them stay valid, so addresses may be compared.
std::span<const Target> targets();

// Accepts "gfx942", "gfx942:sramecc+:xnack-", "MI300X", "sm_90" or "h100", in any case.
// Throws for an unknown name.
const Target& find_target(std::string_view name);

}  // namespace attnjit::templates
