#include <algorithm>

#include "support/embedded.hpp"
#include "support/error.hpp"
#include "templates/ops/attention/attention.hpp"

namespace attnjit {

std::span<const EmbeddedFile> kernel_files();

namespace templates::attention {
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
  return variant.kernel == kPack ? variant.target->family == Family::kHopper
                                 : config_of(variant).uses_tensor_maps();
}

void append_types(std::string& text) {
  append(text, "args.hpp");
  append(text, "config.hpp");
}

void append_kernel(std::string& text, const Variant& variant) {
  const Family family = static_cast<Family>(config_of(variant).layer);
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
  const int kernel = variant.kernel;
  if (is_tiled(kernel)) {
    const char* products = family == Family::kHopper ? "products_hopper.hpp" : "products.hpp";
    for (const char* name : {"operands.hpp", "stage.hpp", products, "copy_threads.hpp"}) {
      append(text, name);
    }
    if (builds_or_uses_tensor_maps(variant)) append(text, "copy_tma.hpp");
    append(text, "steps.hpp");
    append(text, "scores.hpp");
    append(text, config_of(variant).is_forward() ? "softmax.hpp" : "gradients.hpp");
  } else if (kernel != kBackwardPrepare) {
    append(text, "pairs.hpp");
  }
  constexpr std::string_view kKernels[] = {
      "pack.hpp",           "forward.hpp",      "forward.hpp",       "backward_prepare.hpp",
      "backward_query.hpp", "backward_key.hpp", "backward_bias.hpp", "backward_reduce.hpp"};
  append(text, kKernels[static_cast<int>(kernel)]);
}

std::string configuration(const Variant& variant) {
  const kernels::Config c = config_of(variant);
  const bool owns_keys = variant.kernel == kBackwardKey;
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
      even(variant.signature.as<Fields>().queries, !owns_keys),
      even(variant.signature.as<Fields>().keys, owns_keys), c.head_dim == c.padded_dim(),
      c.wave_size, c.storage == kernels::kF16, c.asynchronous(), c.redoes_itself(),
      builds_or_uses_tensor_maps(variant));
}

std::string entry_configuration(const Variant& variant) {
  const auto s = variant.signature.as<Fields>();
  return fmt::format(R"(#define KERNEL_NAME {}
#define HEADS {}
#define QUERIES {}
#define KEYS {}
#define THREADS {}
#define OCCUPANCY {}
#define PARAMETER_BYTES {}
#define AMD {:d}

)",
                     name_kernel(variant), s.heads, s.queries, s.keys,
                     resources_of(variant).threads,
                     is_tiled(variant.kernel) ? config_of(variant).occupancy() : 1,
                     sizeof(kernels::Args), variant.target->vendor == Vendor::kAmd);
}

}  // namespace

std::string name_kernel(const Variant& variant) {
  const auto s = variant.signature.as<Fields>();
  std::string name = fmt::format("attnjit_{}", variant.role());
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

std::string write_source(const Variant& variant) {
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

std::string write_template(const Variant& variant) {
  std::string text;
  append_types(text);
  append_kernel(text, variant);
  append(text, "entry.hpp");
  return text;
}

}  // namespace templates::attention
}  // namespace attnjit
