// The packed weights of an atom transformer's blocks.
#include "support/error.hpp"
#include "templates/ops/atom_transformer/atom_transformer.hpp"

namespace attnjit::templates::atom_transformer {

using kernels::kPanel;

atoms::PanelCounts panel_counts(const Fields& s) {
  return {s.channels, s.hidden, s.terms(), s.factors()};
}

int64_t panel_bytes(const Target& target, int panels) {
  return int64_t{panels} * kernels::panel_shape(target.family.arch).term_bytes();
}

PackedLayout::PackedLayout(const Target& target, const Fields& s)
    : score_unit(diffusion::block_bytes(s)),
      panels(score_unit + 256),
      end(panels + panel_bytes(target, panel_counts(s).all())) {}

void check_widths(const Signature& signature) {
  const auto s = signature.as<Fields>();
  if (s.channels != kPanel && s.channels != 2 * kPanel)
    fail(ErrorCode::kUnsupported, "atoms have {} channels, but must have 64 or 128", s.channels);
  if (s.hidden % kPanel != 0 || s.hidden > atoms::kMaxHidden) {
    fail(ErrorCode::kUnsupported, "hidden is {}, but must be a multiple of {}, up to {}", s.hidden,
         kPanel, atoms::kMaxHidden);
  }
}

void derive(const Target& target, const Signature& signature, Extents& extents) {
  const auto s = signature.as<Fields>();
  extents.set("bytes", PackedLayout(target, s).end);
  extents.set("columns", diffusion::modulation_columns(s));
  extents.set("windows",
              kernels::ceil_div<int64_t>(extents.find("atoms").value_or(0), atoms::kQueries));
}

void plan_packing(const Target& target, const Problem& problem, Plan& plan) {
  const auto s = plan.signature.as<Fields>();
  for (int role = kKeyAdaLn; role < kKeyAdaLn + diffusion::kAdaLnRoles; ++role) {
    if ((s.key_norm != 0) == static_cast<bool>(problem.tensors[role])) continue;
    fail(ErrorCode::kInvalidArgument, "key_norm is {}, so {} must be {}", s.key_norm,
         problem.operation->tensors[role].name, s.key_norm != 0 ? "given" : "left out");
  }
  const PackedLayout layout(target, s);
  const Tensor packed = diffusion::with_blocks(problem, problem.tensors[diffusion::kPacked]);
  Tensor score_units =
      reinterpreted(packed, layout.score_unit, DType::kF32, {packed.shape[0], 1, 1});
  score_units.strides[0] = packed.strides[0] / size_of(DType::kF32);
  diffusion::pack_blocks(target, problem, plan, kKeyAdaLn, score_units);

  const diffusion::Weights weights(s, packed);
  auto& args = plan.launch<atoms::ArrangeArgs>(make_variant(target, s, kArrange));
  plan.bind(args.projections, weights.projections.numbers);
  plan.bind(args.out, weights.out.numbers);
  plan.bind(args.up, weights.up.numbers);
  plan.bind(args.down, weights.down.numbers);
  plan.bind(args.panels, reinterpreted(packed, layout.panels, DType::kU8, {}));
  args.block_bytes = packed.strides[0];
  args.counts = panel_counts(s);
  args.blocks = static_cast<int>(packed.shape[0]);
}

}  // namespace attnjit::templates::atom_transformer
