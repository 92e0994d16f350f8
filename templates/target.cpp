#include "templates/target.hpp"

#include <algorithm>
#include <cctype>
#include <map>
#include <mutex>
#include <string>

#include "support/error.hpp"
#include "support/log.hpp"

namespace attnjit::templates {
namespace {

constexpr int kKiB = 1024;

constexpr Family kCdna2 = {{.wave_size = 64, .mma_m = 32, .mma_n = 32, .flushes_f16 = true},
                           "cdna3 amd"};
// Nobody has seen whether it flushes, and kernels that expect it are right either way.
constexpr Family kCdna1 = {kCdna2.arch, "cdna1 amd", /*split_registers=*/true};
constexpr Family kCdna3 = {{64, 32, 32}, "cdna3 amd"};
constexpr Family kCdna4 = {{.wave_size = 64, .mma_m = 32, .mma_n = 32, .packs_bf16 = true},
                           "cdna4 amd"};
constexpr Family kRdna3 = {{.wave_size = 32, .mma_m = 16, .mma_n = 16, .doubled_operands = true},
                           "rdna3 amd"};
constexpr Family kRdna4 = {{32, 16, 16}, "rdna4 amd"};
constexpr Family vector(int wave_size) {
  return {{.wave_size = wave_size,
           .mma_m = wave_size / 2,
           .mma_n = 16,
           .matrix_cores = false,
           .transposing_loads = true,
           .doubled_operands = true},
          "vector amd"};
}
constexpr Family cuda(int mma_n, int warpgroup_waves, std::string_view folders) {
  return {{.wave_size = 32,
           .mma_m = 16,
           .mma_n = mma_n,
           .warpgroup_waves = warpgroup_waves,
           .transposing_loads = true,
           .sums_by_mma = true,
           .async_copies = true,
           .packs_bf16 = true},
          folders};
}
constexpr Family kSm80 = cuda(16, 1, "sm80"), kSm90 = cuda(32, 4, "sm90 sm80");

constexpr Target amd(std::string_view name, const Family& family, int units, int shared_kib,
                     std::string_view products) {
  return {name, name, Vendor::kAmd, family, nullptr, units, shared_kib * kKiB, products};
}

constexpr Target nvidia(std::string_view name, int units, int shared_kib,
                        std::string_view products) {
  return {name, name, Vendor::kNvidia, kSm80, nullptr, units, shared_kib * kKiB, products};
}

// NVRTC knows some minor versions only from 12.9 on. They run the code of their major version's
// first, and our kernels use nothing that it lacks.
constexpr Target compiled_as(std::string_view arch, Target target) {
  target.compiler_arch = arch;
  return target;
}

constexpr Target kTargets[] = {
    amd("gfx908", kCdna1, 120, 64, "mi100"),
    amd("gfx90a", kCdna2, 104, 64, "mi210 mi250 mi250x"),
    amd("gfx942", kCdna3, 304, 64, "mi300 mi300a mi300x mi308x mi325x"),
    amd("gfx950", kCdna4, 256, 160, "mi350x mi355x"),
    amd("gfx1030", vector(32), 80, 64, "rx6800 rx6800xt rx6900xt w6800 v620"),
    amd("gfx1031", vector(32), 40, 64, "rx6700 rx6700xt rx6750xt"),
    amd("gfx1032", vector(32), 32, 64, "rx6600 rx6600xt rx6650xt w6600"),
    amd("gfx1033", vector(32), 16, 64, ""),
    amd("gfx1034", vector(32), 16, 64, "rx6400 rx6500xt"),
    amd("gfx1035", vector(32), 16, 64, "660m 680m"),
    amd("gfx1036", vector(32), 16, 64, ""),
    amd("gfx1100", kRdna3, 96, 64, "rx7900xt rx7900xtx rx7900gre w7800 w7900"),
    amd("gfx1101", kRdna3, 60, 64, "rx7700xt rx7800xt w7700 v710"),
    amd("gfx1102", kRdna3, 32, 64, "rx7600 rx7600xt"),
    amd("gfx1103", kRdna3, 16, 64, "740m 760m 780m"),
    amd("gfx1150", kRdna3, 16, 64, "880m 890m"),
    amd("gfx1151", kRdna3, 40, 64, "8050s 8060s"),
    amd("gfx1152", kRdna3, 16, 64, "840m 860m"),
    amd("gfx1153", kRdna3, 16, 64, ""),
    amd("gfx1200", kRdna4, 32, 64, "rx9060 rx9060xt"),
    amd("gfx1201", kRdna4, 64, 64, "rx9070 rx9070xt r9700"),
    nvidia("sm_80", 108, 163, "a100 a30"),
    nvidia("sm_86", 84, 99, "a10 a10g a40 a6000 rtx3090"),
    nvidia("sm_87", 16, 163, "orin"),
    nvidia("sm_89", 142, 99, "l4 l40 l40s rtx4090"),
    {"sm_90", "sm_90a", Vendor::kNvidia, kSm90, &kSm80, 132, 227 * kKiB, "h100 h200 gh200"},
    nvidia("sm_100", 148, 227, "b100 b200 gb200"),
    compiled_as("sm_100", nvidia("sm_103", 160, 227, "b300 gb300")),
    nvidia("sm_110", 20, 227, "thor"),
    nvidia("sm_120", 170, 99, "rtx5080 rtx5090"),
    compiled_as("sm_120", nvidia("sm_121", 48, 99, "gb10 dgxspark")),
};

// Lower case, with no feature flags and no separators: "SM_90" and "sm90" are the same name.
std::string normalise(std::string_view name) {
  std::string result;
  for (const unsigned char c : name.substr(0, name.find(':'))) {
    if (c != ' ' && c != '-' && c != '_') result += static_cast<char>(std::tolower(c));
  }
  return result;
}

// From Vega (gfx9 and two more digits) on. Whether the compiler knows it shows at the first
// compile.
const Target* unlisted_target(const std::string& name) {
  const bool is_gfx9 = name.starts_with("gfx9") && name.size() == 6;
  if (!(is_gfx9 || (name.starts_with("gfx1") && name.size() == 7)) ||
      name.find_first_not_of("0123456789abcdef", 3) != name.npos) {
    return nullptr;
  }
  static std::mutex mutex;
  static auto& made = *new std::map<std::string, Target>;
  const std::scoped_lock lock(mutex);
  const auto [entry, is_new] = made.try_emplace(name);
  if (is_new) {
    entry->second = amd(entry->first, vector(is_gfx9 ? 64 : 32), 64, 64, "");
    log(LogLevel::kWarn,
        "{} is not a listed target, so its kernels use no matrix cores and are slow", name);
  }
  return &entry->second;
}

}  // namespace

std::span<const Target> targets() { return kTargets; }

const Target& find_target(std::string_view name, bool listed_only) {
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
  if (const Target* target = listed_only ? nullptr : unlisted_target(wanted)) return *target;
  fail(ErrorCode::kInvalidArgument,
       "unknown target '{}': use a product name such as MI300X or H100, or one of {}", name, known);
}

// An MI300X has eight chiplets of 38 compute units, and an MI355X of 32.
int chiplets_of(const Target& target, int compute_units) {
  if (compute_units == 0) compute_units = target.compute_units;
  if (target.name == "gfx942") return kernels::ceil_div(compute_units, 38);
  return target.name == "gfx950" ? kernels::ceil_div(compute_units, 32) : 1;
}

}  // namespace attnjit::templates
