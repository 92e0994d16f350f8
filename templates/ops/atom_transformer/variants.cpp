// What the atom transformer's kernels are specialised on, and how their blocks divide the work. No
// length is among it.
#include <fmt/format.h>

#include "templates/ops/atom_transformer/atom_transformer.hpp"

namespace attnjit::templates::atom_transformer {
namespace {

using namespace atoms;
using kernels::pair::kStrip;

std::string file_of(const Variant& variant) {
  return fmt::format("templates/ops/atom_transformer/kernels/{}.hpp", variant.role());
}

// ---- project and finish ----

struct RowTiling {
  int strips;               // in a block
  int blocks;               // that must fit one compute unit; caps the registers
  int stages_ahead, hints;  // on AMD; see Source
};

RowConfig row_config(const Variant& variant) {
  const auto s = variant.signature.as<Fields>();
  const auto tiling = variant.tile.as<RowTiling>();
  const kernels::Arch& arch = variant.target->family.arch;
  RowConfig config = {.arch = arch,
                      .counts = panel_counts(s),
                      .key_norm = s.key_norm,
                      .waves = tiling.strips * kStrip / arch.mma_m,
                      .blocks = tiling.blocks,
                      .slots = 1};
  const int panels = variant.kernel == kProject ? config.counts.project() : config.counts.finish();
  const int room = variant.target->max_shared_bytes / config.blocks - 1024 - kVectorFloats * 4;
  const int fitting = room / config.vectors_offset();
  config.resident = panels <= fitting;
  config.slots = config.resident ? panels : arch.warpgroup_waves > 1 ? fitting : 2;
  return config;
}

// Hopper's ring needs a slot for each wave, and fetches half of its slots ahead.
bool takes_row_tile(const Variant& variant) {
  const RowConfig config = row_config(variant);
  const auto tiling = variant.tile.as<RowTiling>();
  if (variant.target->vendor != Vendor::kAmd && (tiling.stages_ahead | tiling.hints) != 0)
    return false;
  if (config.arch.warpgroup_waves == 1) return true;
  return config.threads() * config.blocks <= 512 && (config.resident || config.slots >= 16);
}

std::vector<Tile> row_candidates(const Variant& variant) {
  const auto own = variant.tile.as<RowTiling>();
  const RowConfig config = row_config(variant);
  Changes<RowTiling> list{variant.tile};
  if (config.arch.matrix_cores) {
    list.add({{&RowTiling::hints, own.hints ^ kernels::kReadAhead}});
    if (!config.resident) list.add({{&RowTiling::stages_ahead, 2 - own.stages_ahead}});
    list.add({{&RowTiling::hints, own.hints ^ kernels::kRaisePriority}});
  }
  for (const int blocks : {1, 2}) {
    for (const int strips : {4, 2, 3, 1})
      list.add({{&RowTiling::strips, strips}, {&RowTiling::blocks, blocks}});
  }
  return list.tiles;
}

constexpr TileParameter kRowParameters[] = {
    {'s', "strips", {1, 2, 3, 4}}, {'b', "blocks", {1, 2}}, kAheadParameter, kHintsParameter};
constexpr TuningSpace kRowSpace = {kRowParameters, takes_row_tile, row_candidates};

// A lane needs most of 256 registers. These fill a compute unit with such waves. Two terms of
// doubled operands take a larger block, in which a lane holds less of the next panel.
Tile row_tile(const Target& target, int terms) {
  const kernels::Arch& arch = target.family.arch;
  const bool two_fit = target.vendor == Vendor::kAmd && arch.matrix_cores;
  if (two_fit && arch.doubled_operands && terms == 2) return Tile::of(kRowSpace, RowTiling{4, 1});
  return Tile::of(kRowSpace, RowTiling{2, two_fit ? 2 : 1});
}

Source row_source(const Variant& variant) {
  const RowConfig c = row_config(variant);
  return {.family = variant.target->family,
          .file = file_of(variant),
          .configuration =
              fmt::format(R"(constexpr RowConfig kConfig = {{
    .arch = kArch, .counts = {{.channels = {}, .hidden = {}, .terms = {}, .factors = {}}},
    .key_norm = {}, .waves = {}, .blocks = {}, .slots = {}, .resident = {}}};
)",
                          c.counts.channels, c.counts.hidden, c.counts.terms, c.counts.factors,
                          c.key_norm, c.waves, c.blocks, c.slots, c.resident),
          .parameter_bytes = sizeof(RowArgs),
          .hints = variant.tile.as<RowTiling>().hints,
          .stages_ahead = variant.tile.as<RowTiling>().stages_ahead};
}

Resources row_resources(const Variant& variant) {
  const RowConfig config = row_config(variant);
  return {config.threads(), config.shared_bytes(), config.blocks};
}

double row_blocks(const Variant& variant, Parameter parameter) {
  return row_config(variant).block_count(parameter.as<RowArgs>());
}

// ---- attend ----

struct WindowTiling {
  int heads;   // in a block
  int blocks;  // that must fit one compute unit; caps the registers
};

// A window has too few queries for a warpgroup.
const Family& window_family(const Target& target) {
  return target.wave_family != nullptr ? *target.wave_family : target.family;
}

WindowConfig window_config(const Variant& variant) {
  const auto s = variant.signature.as<Fields>();
  return {window_family(*variant.target).arch, s.heads, s.channels / s.heads, s.terms(),
          variant.tile.as<WindowTiling>().heads};
}

bool takes_window_tile(const Variant& variant) {
  const WindowConfig config = window_config(variant);
  const int shared_bytes =
      variant.tile.as<WindowTiling>().blocks * config.block_heads * config.head_bytes();
  return config.heads % config.block_heads == 0 && shared_bytes <= variant.target->max_shared_bytes;
}

// More waves on a compute unit or fewer, then about as many in other blocks.
std::vector<Tile> window_candidates(const Variant& variant) {
  const auto own = variant.tile.as<WindowTiling>();
  Changes<WindowTiling> list{variant.tile};
  for (const int blocks : {own.blocks * 2, own.blocks + 1, own.blocks - 1, own.blocks / 2})
    list.add({{&WindowTiling::blocks, blocks}});
  const int heads_on_unit = own.heads * own.blocks;
  for (const int heads : {1, 2, 4}) {
    for (const int blocks : {kernels::ceil_div(heads_on_unit, heads), heads_on_unit / heads})
      list.add({{&WindowTiling::heads, heads}, {&WindowTiling::blocks, blocks}});
  }
  return list.tiles;
}

constexpr TileParameter kWindowParameters[] = {{'h', "heads", {1, 2, 4}},
                                               {'b', "blocks", {1, 2, 3, 4, 6, 8}}};
constexpr TuningSpace kWindowSpace = {kWindowParameters, takes_window_tile, window_candidates};

Source window_source(const Variant& variant) {
  const WindowConfig c = window_config(variant);
  return {.family = window_family(*variant.target),
          .file = file_of(variant),
          .configuration = fmt::format(R"(constexpr WindowConfig kConfig = {{
    .arch = kArch, .heads = {}, .dim = {}, .terms = {}, .block_heads = {}}};
)",
                                       c.heads, c.dim, c.terms, c.block_heads),
          .parameter_bytes = sizeof(WindowArgs)};
}

Resources window_resources(const Variant& variant) {
  const WindowConfig config = window_config(variant);
  return {config.block_heads * config.head_threads(), config.block_heads * config.head_bytes(),
          variant.tile.as<WindowTiling>().blocks};
}

double window_blocks(const Variant& variant, Parameter parameter) {
  const WindowConfig config = window_config(variant);
  const auto& args = parameter.as<WindowArgs>();
  const int groups = config.heads / config.block_heads;
  return static_cast<double>(args.batch) * args.samples * args.windows * groups;
}

// ---- arrange ----

Source arrange_source(const Variant& variant) {
  return {.family = variant.target->family,
          .file = file_of(variant),
          .parameter_bytes = sizeof(ArrangeArgs)};
}

double arrange_blocks(const Variant& /*variant*/, Parameter parameter) {
  const auto& args = parameter.as<ArrangeArgs>();
  return static_cast<double>(args.blocks) * args.counts.all();
}

}  // namespace

constexpr KernelSpec kKernels[] = {
    {"project", row_source, row_resources, row_blocks},
    {"attend", window_source, window_resources, window_blocks},
    {"finish", row_source, row_resources, row_blocks},
    {"arrange", arrange_source, [](const Variant&) { return Resources{kernels::kHelperThreads}; },
     arrange_blocks}};

Variant make_variant(const Target& target, const Fields& s, Kernel kernel) {
  if (kernel == kArrange) return {&target, {&kOperation}, {}, kernel};
  Fields own = {.channels = s.channels,
                .precision = s.terms() == 2 ? Precision::kFull : Precision::kTF32};
  if (kernel == kAttend) {
    own.heads = s.heads;
    return {&target, Signature::of(kOperation, own), Tile::of(kWindowSpace, WindowTiling{1, 3}),
            kernel};
  }
  own.key_norm = s.key_norm;
  if (kernel == kFinish) {
    own.hidden = s.hidden;
    own.second_up = s.second_up;
    own.key_norm = s.key_norm != 0 ? 1 : 0;  // which moves the columns of the modulation
  }
  return {&target, Signature::of(kOperation, own), row_tile(target, s.terms()), kernel};
}

}  // namespace attnjit::templates::atom_transformer
