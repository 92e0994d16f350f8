// What the pair layers' kernels are specialised on, and how their blocks divide the work. No length
// is among it: their loops are over channels.
#include <algorithm>

#include "support/error.hpp"
#include "templates/ops/triangle_attention/kernels/args.hpp"
#include "templates/pair/pair.hpp"

namespace attnjit::templates::pair {
namespace {

// A ring on bulk copies fetches half of its slots ahead, and a wave fetches one at most for each
// product, which takes up to four.
constexpr int kFewestBulkSlots = 16;

// Each doubling halves the accesses and takes one more exchange between lanes. The one to 8 takes
// two instructions to move a word.
constexpr int kUsualPlanar = 4;

bool has_planes(const Variant& variant) { return variant.signature.operation->name == "trimul"; }

// For one strip. The factors take turns in two buffers of half a panel. 0 if there is nothing to
// buffer.
int other_bytes(const Variant& variant) {
  const int width = variant.role() == "update"    ? variant.signature.as<Fields>().width()
                    : variant.role() == "factors" ? kernels::kPanel
                                                  : 0;
  return kStrip * width * 2;
}

Config config_of(const Variant& variant) {
  const auto s = variant.signature.as<Fields>();
  const Target& target = *variant.target;
  const auto tiling = variant.tile.as<Tiling>();
  Config config = {.arch = target.family.arch,
                   .storage = static_cast<int>(s.dtype),
                   .channels = s.channels,
                   .hidden = s.width(),
                   .waves = tiling.waves,
                   .blocks = tiling.blocks,
                   .slots = 1,
                   .norm_width = kMaxWidth,
                   .touches = tiling.touches != 0,
                   .x_copies = tiling.x_copies,
                   .other_bytes = tiling.buffered * other_bytes(variant)};
  if (target.vendor == Vendor::kAmd) {
    // With the widest norms, three blocks would not fit 64 KiB.
    config.norm_width = has_planes(variant) ? std::max(s.channels, s.hidden) : s.channels;
    config.planar = tiling.planar != 0 ? tiling.planar : kUsualPlanar;
  }
  const int room = target.max_shared_bytes / config.blocks - 1024 - int{sizeof(Constants)};
  const int fitting = room / config.constants_offset();
  config.resident = s.panels <= fitting;
  config.slots = config.resident ? s.panels : config.arch.warpgroup_waves > 1 ? fitting : 2;
  return config;
}

bool takes_tile(const Variant& variant) {
  const Config config = config_of(variant);
  const auto t = variant.tile.as<Tiling>();
  if (variant.target->vendor != Vendor::kAmd &&
      (t.stages_ahead | t.hints | t.touches | t.planar) != 0)
    return false;
  if ((t.planar != 0 && !has_planes(variant)) || (t.stages_ahead != 0 && config.resident))
    return false;
  const bool can_buffer = config.arch.warpgroup_waves > 1 && config.resident;
  if (((t.x_copies | t.buffered) != 0 && !can_buffer) ||
      (t.buffered != 0 && config.other_bytes == 0))
    return false;
  if (t.x_copies != 0 && config.storage == kernels::kF32) return false;
  const bool bulk = !config.resident && config.arch.warpgroup_waves > 1;
  return config.waves * config.arch.mma_m % kStrip == 0 &&
         (!bulk || config.slots >= kFewestBulkSlots) &&
         (config.arch.warpgroup_waves == 1 || config.threads() * config.blocks <= 512);
}

// A strip more or fewer, or twice as many, with one block on a compute unit or two.
std::vector<Tile> neighbours(const Variant& variant) {
  const auto own = variant.tile.as<Tiling>();
  const int strip = kStrip / variant.target->family.arch.mma_m;
  Changes<Tiling> list{variant.tile};
  for (const int waves : {own.waves + strip, own.waves, own.waves - strip, 2 * own.waves}) {
    for (const int blocks : {1, 2}) list.add({{&Tiling::waves, waves}, {&Tiling::blocks, blocks}});
    // Copies of x may be what keeps more waves out.
    if (waves >= own.waves) list.add({{&Tiling::waves, waves}, {&Tiling::x_copies, 0}});
  }
  return list.tiles;
}

// Nobody has timed these. Waves wait for panels and for x, so first come the tiles that wait less,
// and those with more waves to run meanwhile.
std::vector<Tile> amd_candidates(const Variant& variant) {
  const auto own = variant.tile.as<Tiling>();
  const Config config = config_of(variant);
  Changes<Tiling> list{variant.tile};
  const auto add_shape = [&](int waves, int blocks) {
    if (blocks > 0 && blocks * config.shared_bytes() <= variant.target->max_shared_bytes)
      list.add({{&Tiling::waves, waves}, {&Tiling::blocks, blocks}});
  };
  add_shape(own.waves * own.blocks, 1);
  list.add({{&Tiling::touches, 1 - own.touches}});
  if (config.arch.matrix_cores) list.add({{&Tiling::hints, own.hints ^ kernels::kReadAhead}});
  if (config.channels > kernels::kPanel) list.add({{&Tiling::stages_ahead, 2 - own.stages_ahead}});
  if (config.channels <= 128) add_shape(own.waves, own.blocks + 1);  // wider ones would spill
  add_shape(own.waves, own.blocks - 1);
  if (config.arch.matrix_cores) list.add({{&Tiling::hints, own.hints ^ kernels::kRaisePriority}});
  for (const int planar : {8, 2}) list.add({{&Tiling::planar, own.planar == planar ? 0 : planar}});
  add_shape(own.waves * 2, kernels::ceil_div(own.blocks, 2));
  list.add({{&Tiling::planar, 1}});
  return list.tiles;
}

std::vector<Tile> candidates(const Variant& variant) {
  return (variant.target->vendor == Vendor::kAmd ? amd_candidates : neighbours)(variant);
}

constexpr TileParameter kParameters[] = {{'w', "waves"},
                                         {'b', "blocks"},
                                         kAheadParameter,
                                         kHintsParameter,
                                         {'f', "fetch the next strip", {1}, true},
                                         {'v', "positions in a planar access", {1, 2, 8}, true},
                                         {'x', "copies of x in shared memory", {1, 2}, true},
                                         {'u', "buffer the other tensor", {1}, true}};
constexpr TuningSpace kTuningSpace = {kParameters, takes_tile, candidates};

// Hopper's fastest tile, if the weights stay in shared memory. An update gains most from a second
// copy of x, which gives it the residual. Copies of float32 were timed too, and lost.
Tile buffered_tile(Variant variant) {
  const Tile plain = variant.tile;
  auto tiling = plain.as<Tiling>();
  const bool updates = variant.role() == "update";
  tiling.buffered = other_bytes(variant) != 0;
  if (variant.signature.as<Fields>().dtype != DType::kF32) {
    tiling.x_copies = updates ? 2 : 1;
  } else if (updates) {
    tiling.waves = 8;
  }
  variant.tile = Tile::of(kTuningSpace, tiling);
  return tile_fits(variant) ? variant.tile : plain;
}

// Hopper's were timed. The others follow from registers.
Tile default_tile(const Target& target, const Fields& s, bool many_registers) {
  const kernels::Arch& arch = target.family.arch;
  const bool wide = s.channels > 128;
  int strips = 2, blocks = 1, hints = 0;
  if (arch.warpgroup_waves > 1) {
    strips = wide || many_registers ? 2 : 3;
  } else if (target.vendor == Vendor::kAmd && arch.matrix_cores) {
    // A wave of 32 has 256 registers at most. In a larger block it holds less of the next panel. A
    // SIMD has room for five such waves, but only for four on some GPUs with doubled operands.
    if (wide && arch.wave_size == 32) {
      strips = arch.doubled_operands ? 4 : 5;
      // Else the compiler reads a whole panel into registers, unless it is short of them.
      if (!many_registers) hints = kernels::kReadAhead;
    }
    blocks = wide ? 1 : 2;
    // A block puts one wave of 64 on each SIMD. One more hides the waits for streamed panels.
    const bool streams = s.panels * panel_shape(arch).term_bytes() > target.max_shared_bytes / 2;
    const bool holds_many_heads = s.heads != 0 && s.width() > s.channels && s.width() > 128;
    if (arch.wave_size == 64 && streams && !many_registers && !holds_many_heads) ++blocks;
  }
  return Tile::of(kTuningSpace,
                  Tiling{.waves = strips * kStrip / arch.mma_m, .blocks = blocks, .hints = hints});
}

}  // namespace

Variant make_variant(const Target& target, const Signature& signature, int kernel, int panels,
                     bool many_registers) {
  if (panels == 0) return {&target, Signature::of(*signature.operation, Fields{}), {}, kernel};
  auto s = signature.as<Fields>();
  s.tokens = 0;
  s.precision = s.dtype == DType::kF32 ? Precision::kTF32 : Precision::kFull;
  s.panels = panels;
  Variant variant = {&target, Signature::of(*signature.operation, s),
                     default_tile(target, s, many_registers), kernel};
  if (target.family.arch.warpgroup_waves > 1 && std::max(s.channels, s.width()) <= 128) {
    variant.tile = buffered_tile(variant);
  }
  return variant;
}

bool has_fused_widths(const Signature& signature) {
  const auto s = signature.as<Fields>();
  const auto is_whole = [](int width) { return width == 64 || width == 128 || width == 256; };
  // The transition takes its hidden values a panel at a time.
  const bool in_steps = signature.operation->name.ends_with("transition");
  return is_whole(s.channels) && (in_steps ? s.hidden % kPanel == 0 : is_whole(s.width())) &&
         s.heads <= kernels::triangle_attention::kMaxBiasHeads;
}

bool is_fused(const Signature& signature) {
  const auto s = signature.as<Fields>();
  const bool is_usual = s.offsets == 0 && s.relu == 0 && s.rms == 0;
  return has_fused_widths(signature) && !s.is_full_fp32() && is_usual;
}

void check_packing(const Signature& signature) {
  if (has_fused_widths(signature)) return;
  const auto s = signature.as<Fields>();
  fail(ErrorCode::kUnsupported,
       "a layer with the widths {} and {} has no packed weights: give it the weights themselves",
       s.channels, s.width());
}

std::vector<Variant> layer_variants(const Target& target, const Signature& signature) {
  const auto s = signature.as<Fields>();
  Problem example = example_call(target, signature, {}, {"b_weight", "out_offset"});
  if (s.relu != 0) example.tensors[find_tensor(*signature.operation, "b_weight")] = {};
  if (s.offsets == 0) example.tensors[find_tensor(*signature.operation, "out_offset")] = {};
  return planned_variants(target, signature, example);
}

std::string name_kernel(const Variant& variant) {
  const auto s = variant.signature.as<Fields>();
  std::string name =
      fmt::format("attnjit_{}_{}", variant.signature.operation->name, variant.role());
  if (s.panels == 0) return name;
  return fmt::format("{}_{}_c{}_h{}_{}", name, name_of(s.dtype), s.channels, s.width(),
                     to_string(variant.tile));
}

Source source_of(const Variant& variant, size_t parameter_bytes) {
  const bool packs = variant.kernel < kOwnKernels;
  const std::string folder =
      packs ? "pair" : fmt::format("ops/{}", variant.signature.operation->name);
  Source source = {.family = variant.target->family,
                   .file = fmt::format("templates/{}/kernels/{}.hpp", folder, variant.role()),
                   .parameter_bytes = packs ? sizeof(weights::Args) : parameter_bytes};
  if (packs || variant.tile == Tile{}) return source;
  const Config c = config_of(variant);
  source.configuration =
      fmt::format(R"(constexpr Config kConfig = {{
    .arch = kArch, .storage = {}, .channels = {}, .hidden = {},
    .waves = {}, .blocks = {}, .slots = {}, .resident = {},
    .norm_width = {}, .planar = {}, .touches = {}, .x_copies = {}, .other_bytes = {}}};
)",
                  c.storage, c.channels, c.hidden, c.waves, c.blocks, c.slots, c.resident,
                  c.norm_width, c.planar, c.touches, c.x_copies, c.other_bytes);
  source.hints = variant.tile.as<Tiling>().hints;
  source.stages_ahead = variant.tile.as<Tiling>().stages_ahead;
  return source;
}

Resources resources_of(const Variant& variant) {
  if (variant.kernel < kOwnKernels) return {kernels::kHelperThreads, weights::kScratchBytes};
  const Config config = config_of(variant);
  return {config.threads(), config.shared_bytes(), config.blocks};
}

double block_count(const Variant& variant, Parameter parameter) {
  if (variant.kernel >= kOwnKernels)
    return config_of(variant).block_count(parameter.as<LayerArgs>());
  int blocks = 0;
  for (const weights::Weight& weight : parameter.as<weights::Args>().weights)
    blocks += variant.kernel == kMeasure ? weight.measuring_blocks() : weight.packing_blocks();
  return blocks;
}

std::vector<Signature> calls_of_model(const Signature& signature, bool /*backward*/) {
  auto s = signature.as<Fields>();
  if (s.dtype != DType::kF32 || s.precision == Precision::kFull) return {signature};
  s.precision = Precision::kTF32;
  return {Signature::of(*signature.operation, s)};
}

}  // namespace attnjit::templates::pair
