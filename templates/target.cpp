#include "templates/target.hpp"

#include <algorithm>
#include <cctype>
#include <string>

#include "support/error.hpp"

namespace attnjit::templates {
namespace {

constexpr int kKiB = 1024;

constexpr Target amd(std::string_view name, Family family, int wave_size, int shared_kib,
                     std::string_view products) {
  return {name, name, Vendor::kAmd, family, wave_size, 1024, shared_kib * kKiB, products};
}

constexpr Target nvidia(std::string_view name, int shared_kib, std::string_view products) {
  return {name, name, Vendor::kNvidia, Family::kMma, 32, 1024, shared_kib * kKiB, products};
}

constexpr Target kTargets[] = {
    amd("gfx908", Family::kVector, 64, 64, "mi100"),
    amd("gfx90a", Family::kCdna, 64, 64, "mi210 mi250 mi250x"),
    amd("gfx942", Family::kCdna, 64, 64, "mi300 mi300a mi300x mi308x mi325x"),
    amd("gfx950", Family::kCdna, 64, 160, "mi350x mi355x"),
    amd("gfx1030", Family::kVector, 32, 64, "rx6800 rx6800xt rx6900xt w6800 v620"),
    amd("gfx1031", Family::kVector, 32, 64, "rx6700 rx6700xt rx6750xt"),
    amd("gfx1032", Family::kVector, 32, 64, "rx6600 rx6600xt rx6650xt w6600"),
    amd("gfx1033", Family::kVector, 32, 64, ""),
    amd("gfx1034", Family::kVector, 32, 64, "rx6400 rx6500xt"),
    amd("gfx1035", Family::kVector, 32, 64, "660m 680m"),
    amd("gfx1036", Family::kVector, 32, 64, ""),
    amd("gfx1100", Family::kRdna3, 32, 64, "rx7900xt rx7900xtx rx7900gre w7800 w7900"),
    amd("gfx1101", Family::kRdna3, 32, 64, "rx7700xt rx7800xt w7700 v710"),
    amd("gfx1102", Family::kRdna3, 32, 64, "rx7600 rx7600xt"),
    amd("gfx1103", Family::kRdna3, 32, 64, "740m 760m 780m"),
    amd("gfx1150", Family::kRdna3, 32, 64, "880m 890m"),
    amd("gfx1151", Family::kRdna3, 32, 64, "8050s 8060s"),
    amd("gfx1152", Family::kRdna3, 32, 64, "840m 860m"),
    amd("gfx1153", Family::kRdna3, 32, 64, ""),
    amd("gfx1200", Family::kRdna4, 32, 64, "rx9060 rx9060xt"),
    amd("gfx1201", Family::kRdna4, 32, 64, "rx9070 rx9070xt r9700"),
    nvidia("sm_80", 163, "a100 a30"),
    nvidia("sm_86", 99, "a10 a10g a40 a6000 rtx3090"),
    nvidia("sm_87", 163, "orin"),
    nvidia("sm_89", 99, "l4 l40 l40s rtx4090"),
    {"sm_90", "sm_90a", Vendor::kNvidia, Family::kHopper, 32, 1024, 227 * kKiB, "h100 h200 gh200"},
    nvidia("sm_100", 227, "b100 b200 gb200"),
    nvidia("sm_103", 227, "b300 gb300"),
    nvidia("sm_110", 227, "thor"),
    nvidia("sm_120", 99, "rtx5080 rtx5090"),
};

// Lower case, with no feature flags and no separators: "SM_90" and "sm90" are the same name.
std::string normalise(std::string_view name) {
  std::string result;
  for (const unsigned char c : name.substr(0, name.find(':'))) {
    if (c != ' ' && c != '-' && c != '_') result += static_cast<char>(std::tolower(c));
  }
  return result;
}

}  // namespace

std::span<const Target> targets() { return kTargets; }

const Target& find_target(std::string_view name) {
  const std::string wanted = normalise(name);
  std::string known;
  for (const Target& target : kTargets) {
    if (wanted == normalise(target.name) || wanted == normalise(target.compiler_arch) ||
        (!wanted.empty() &&
         fmt::format(" {} ", target.products).find(" " + wanted + " ") != std::string::npos)) {
      return target;
    }
    known += fmt::format("{}{}", known.empty() ? "" : ", ", target.name);
  }
  fail(ErrorCode::kInvalidArgument,
       "unknown target '{}': use a product name such as MI300X or H100, or one of {}", name, known);
}

}  // namespace attnjit::templates
