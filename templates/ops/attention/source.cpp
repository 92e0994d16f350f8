#include "support/error.hpp"
#include "templates/ops/attention/attention.hpp"

namespace attnjit::templates::attention {

std::string name_kernel(const Variant& variant) {
  const auto s = variant.signature.as<Fields>();
  std::string name = fmt::format("attnjit_{}", variant.role());
  if (s.head_dim == 0) return name;
  name += fmt::format("_{}", name_of(s.dtype));
  if (s.precision != Precision::kFull) name += fmt::format("_as_{}", name_of(s.precision));
  name += fmt::format("_d{}", s.head_dim);
  if (!is_tiled(variant.kernel)) return name;
  name += variant.generic() ? "_generic" : fmt::format("_h{}_q{}_k{}", s.heads, s.queries, s.keys);
  if (s.bias != DType::kNone) name += fmt::format("_bias_{}", name_of(s.bias));
  return fmt::format("{}{}{}{}{}{}_{}", name, s.shared_bias ? "_shared" : "",
                     s.pair_mask ? "_pairmask" : "", s.aligned ? "" : "_strided",
                     s.bias_gradient ? "_gradbias" : "", s.stats ? "_stats" : "",
                     to_string(variant.tile));
}

Source source_of(const Variant& variant) {
  const auto s = variant.signature.as<Fields>();
  const Config c = config_of(variant);
  return {family_of(variant),
          fmt::format("templates/ops/attention/kernels/{}.hpp",
                      c.staged ? "forward_staged" : variant.role()),
          fmt::format(R"(using namespace attnjit::kernels::attention;
constexpr Config kConfig = {{
    .arch = kArch, .kernel = {}, .storage = {}, .type = {}, .terms = {}, .bias = {},
    .pair_mask = {}, .aligned = {}, .bias_gradient = {}, .staged = {}, .head_dim = {},
    .waves = {}, .row_groups = {}, .rows = {}, .tiles = {}, .steps = {}, .stages = {}, .blocks = {},
    .order = {}}};
)",
                      c.kernel, c.storage, c.type, c.terms, c.bias, c.pair_mask, c.aligned,
                      c.bias_gradient, c.staged, c.head_dim, c.waves, c.row_groups, c.rows, c.tiles,
                      c.steps, c.stages, c.blocks, c.order),
          {s.heads, s.queries, s.keys},
          sizeof(Args),
          variant.tile.as<Tiling>().hints};
}

}  // namespace attnjit::templates::attention
