#include "templates/source.hpp"

#include <algorithm>

#include "support/embedded.hpp"
#include "support/error.hpp"
#include "templates/config.hpp"

namespace attnjit {

std::span<const EmbeddedFile> kernel_files();

namespace templates {
namespace {

// Appends a template, less the lines that only the host's compiler needs.
void append(std::string& text, std::string_view name) {
  const auto files = kernel_files();
  const auto file = std::ranges::find(files, name, &EmbeddedFile::name);
  if (file == files.end()) fail(ErrorCode::kInternal, "the template {} is not embedded", name);
  std::string_view rest = file->bytes;
  for (const std::string_view skipped : {"#pragma once\n", "#include "}) {
    const size_t start = rest.find(skipped);
    if (start == rest.npos) continue;
    text += rest.substr(0, start);
    rest.remove_prefix(rest.find('\n', start) + 1);
  }
  text += rest;
  text += '\n';
}

bool builds_or_uses_tensor_maps(const Variant& variant) {
  return variant.kernel == Kernel::kPack ? variant.target->family == Family::kHopper
                                         : config_of(variant).uses_tensor_maps();
}

void append_types(std::string& text) {
  append(text, "args.hpp");
  append(text, "config.hpp");
}

void append_kernel(std::string& text, const Variant& variant) {
  const Family family = layer_of(variant);
  const bool nvidia = variant.target->vendor == Vendor::kNvidia;
  append(text, nvidia ? "intrinsics_nvidia.hpp" : "intrinsics_amd.hpp");
  if (family == Family::kHopper) append(text, "intrinsics_hopper.hpp");
  if (builds_or_uses_tensor_maps(variant)) append(text, "intrinsics_tma.hpp");
  append(text, "basics.hpp");
  if (nvidia) {
    append(text, "layer_nvidia.hpp");
  } else {
    constexpr std::string_view kMatrices[] = {"matrix_cdna.hpp", "matrix_rdna3.hpp",
                                              "matrix_rdna4.hpp", "matrix_vector.hpp"};
    append(text, kMatrices[static_cast<int>(family)]);
    append(text, "layer_amd.hpp");
  }
  const Kernel kernel = variant.kernel;
  if (is_tiled(kernel)) {
    const char* products = family == Family::kHopper ? "products_hopper.hpp" : "products.hpp";
    for (const char* name : {"operands.hpp", "stage.hpp", products, "copy_threads.hpp"}) {
      append(text, name);
    }
    if (builds_or_uses_tensor_maps(variant)) append(text, "copy_tma.hpp");
    append(text, "steps.hpp");
    append(text, "scores.hpp");
    append(text, config_of(variant).is_forward() ? "softmax.hpp" : "gradients.hpp");
  } else if (kernel != Kernel::kBackwardPrepare) {
    append(text, "pairs.hpp");
  }
  constexpr std::string_view kKernels[] = {
      "pack.hpp",           "forward.hpp",      "forward.hpp",       "backward_prepare.hpp",
      "backward_query.hpp", "backward_key.hpp", "backward_bias.hpp", "backward_reduce.hpp"};
  append(text, kKernels[static_cast<int>(kernel)]);
}

std::string configuration(const Variant& variant) {
  const kernels::Config c = config_of(variant);
  const bool owns_keys = variant.kernel == Kernel::kBackwardKey;
  const auto even = [&](int length, bool owned) {
    return length != 0 && length % (owned ? c.block_owned() : c.block_streamed()) == 0;
  };
  return fmt::format(
      R"(using namespace attnjit::kernels;

constexpr Config kConfig = {{
    .layer = {}, .wave_size = {}, .kernel = {}, .storage = {}, .terms = {}, .bias = {},
    .pair_mask = {}, .aligned = {}, .head_dim = {},
    .waves = {}, .row_groups = {}, .rows = {}, .tiles = {}, .steps = {}, .stages = {}, .blocks = {}}};

// Whether the queries, the keys and the head dimension fill their last tile.
constexpr bool kEvenQ = {}, kEvenKV = {}, kEvenDim = {};

#define WAVE_SIZE {}
#define COMPUTE_F16 {:d}
#define ASYNCHRONOUS {:d}
#define REDOES_ITSELF {:d}

// NVRTC before 12.5 cannot build tensor maps in a kernel.
#if {:d} && (defined(ATTNJIT_SIMULATOR) || __CUDACC_VER_MAJOR__ * 100 + __CUDACC_VER_MINOR__ >= 1205)
#define TMA 1
#else
#define TMA 0
#endif

)",
      c.layer, c.wave_size, c.kernel, c.storage, c.terms, c.bias, c.pair_mask, c.aligned,
      c.head_dim, c.waves, c.row_groups, c.rows, c.tiles, c.steps, c.stages, c.blocks,
      even(variant.signature.queries, !owns_keys), even(variant.signature.keys, owns_keys),
      c.head_dim == c.padded_dim(), c.wave_size, c.storage == kernels::kF16, c.asynchronous(),
      c.redoes_itself(), builds_or_uses_tensor_maps(variant));
}

std::string entry_configuration(const Variant& variant) {
  const Signature& s = variant.signature;
  return fmt::format(R"(#define KERNEL_NAME {}
#define HEADS {}
#define QUERIES {}
#define KEYS {}
#define THREADS {}
#define OCCUPANCY {}
#define PARAMETER_BYTES {}
#define AMD {:d}

)",
                     kernel_name(variant), s.heads, s.queries, s.keys, block_threads(variant),
                     is_tiled(variant.kernel) ? config_of(variant).occupancy() : 1,
                     sizeof(kernels::Args), variant.target->vendor == Vendor::kAmd);
}

}  // namespace

std::string kernel_name(const Variant& variant) {
  constexpr std::string_view kNames[] = {
      "pack",           "forward",      "forward_online", "backward_prepare",
      "backward_query", "backward_key", "backward_bias",  "backward_reduce"};
  const Signature& s = variant.signature;
  std::string name = fmt::format("attnjit_{}", kNames[static_cast<int>(variant.kernel)]);
  if (s.head_dim == 0) return name;
  name += fmt::format("_{}{}_d{}", name_of(s.dtype),
                      s.precision == Precision::kBF16 ? "_as_bf16" : "", s.head_dim);
  if (!is_tiled(variant.kernel)) return name;
  name += variant.generic() ? "_generic" : fmt::format("_h{}_q{}_k{}", s.heads, s.queries, s.keys);
  if (s.bias != DType::kNone) name += fmt::format("_bias_{}", name_of(s.bias));
  return fmt::format("{}{}{}{}_{}", name, s.shared_bias ? "_shared" : "",
                     s.pair_mask ? "_pairmask" : "", s.aligned ? "" : "_strided",
                     to_string(variant.tile));
}

std::string source(const Variant& variant) {
  std::string text;
  text.reserve(112 * 1024);  // above any source, and below where malloc maps fresh pages
  append_types(text);
  text += configuration(variant);
  append_kernel(text, variant);
  // jit::kLinkMarker. Linking costs more than it saves unless other lengths follow.
  if (!variant.generic()) text += "\n// ---- attnjit: a unit of its own ----\n";
  text += entry_configuration(variant);
  append(text, "entry.hpp");
  return text;
}

std::string template_text(const Variant& variant) {
  std::string text;
  append_types(text);
  append_kernel(text, variant);
  append(text, "entry.hpp");
  return text;
}

std::vector<std::string> compile_options(const Target& target) {
  // Nothing is fused unless the source says so: exact and generic variants must round alike.
  if (target.vendor == Vendor::kNvidia) {
    return {"--std=c++20", "--device-as-default-execution-space", "--fmad=false",
            "--diag-suppress=177"};
  }
  // Without its builtin header, comgr 3 reads the host's HIP headers unless it is told not to.
  return {"-std=c++20",
          "-O2",
          "-fno-vectorize",
          "-ffp-contract=off",
          "-fno-strict-aliasing",
          "--hiprtc-no-builtin-header",
          "-nogpuinc",
          "-nogpulib"};
}

}  // namespace templates
}  // namespace attnjit
