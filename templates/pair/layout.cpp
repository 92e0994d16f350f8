// From the caller's tensors to the kernels' views.
#include <fmt/ranges.h>

#include <algorithm>
#include <limits>

#include "support/error.hpp"
#include "templates/pair/pair.hpp"

namespace attnjit::templates::pair {
namespace {

constexpr int kMaxCount = 1 << 30;  // of strips, and of a row's positions

// The dimensions of x, with the strides of x, mask and out.
Dimensions dimensions_of(const Problem& problem) {
  const Tensor& x = problem.tensors[kX];
  Dimensions dimensions;
  for (const int role : {kX, kMask, kOut})
    enter_strides(problem, role, shape_of(problem.tensors[role]), 0, dimensions);
  for (int d = 0; d < x.rank; ++d) dimensions[d].extent = x.shape[d];
  return dimensions;
}

// Outer, inner, row and position. The last two of a square tensor are its own.
std::array<Dimension, 4> four_dimensions(const Dimensions& all, const Tensor& x, bool square) {
  const int kept = square ? 2 : 0, leading = x.rank - 1 - kept;
  std::array<Dimension, 4> four;
  const auto merged = std::span(four).first(4 - kept);
  const size_t count =
      merge_dimensions(std::span(all).first(leading), merged, shape_of(x), "x, mask and out");
  std::ranges::rotate(merged, merged.begin() + count);
  std::copy_n(&all[leading], kept, four.end() - kept);
  return four;
}

}  // namespace

LayerArgs lay_out(const Problem& problem, bool square) {
  LayerArgs args{};
  const auto& t = problem.tensors;
  const auto [outer, inner, row, position] = four_dimensions(dimensions_of(problem), t[kX], square);
  const int64_t strips = kernels::ceil_div<int64_t>(position.extent, kStrip);
  if (position.extent > kMaxCount ||
      outer.extent * inner.extent * row.extent > kMaxCount / strips) {
    fail(ErrorCode::kUnsupported, "x has the shape {}, which is too large: split its batch",
         shape_of(t[kX]));
  }
  args.outers = static_cast<int>(outer.extent);
  args.inners = static_cast<int>(inner.extent);
  args.rows = static_cast<int>(row.extent);
  args.set_row_strips(static_cast<int>(strips));
  for (const auto& [role, view] :
       {std::pair(kX, &args.x), {kMask, &args.mask}, {kOut, &args.out}}) {
    if (!t[role]) continue;
    *view = {t[role].data,
             outer.strides[role],
             inner.strides[role],
             row.strides[role],
             0,
             position.strides[role],
             1};
    if (role == kMask) continue;
    if (std::max(square ? view->row : 0, view->position) >
        std::numeric_limits<uint32_t>::max() / 4) {
      fail(ErrorCode::kUnsupported, "the positions of {} are 2^30 elements or more apart: copy it",
           problem.operation->tensors[role].name);
    }
  }
  args.length = static_cast<int>(position.extent);
  return args;
}

void settle_fields(const Problem& problem, Plan& plan) {
  auto s = plan.signature.as<Fields>();
  // The kernels have no precision below this, and nor has a record.
  if (s.precision != Precision::kFull) s.precision = Precision::kTF32;
  for (int role = 0; const TensorSpec& spec : problem.operation->tensors) {
    if (problem.tensors[role++] && spec.name.ends_with("_offset")) s.offsets = 1;
  }
  plan.signature = Signature::of(*problem.operation, s);
}

Layer begin_layer(const Target& target, const Problem& problem, Plan& plan, bool square,
                  int panels) {
  Layer layer{lay_out(problem, square)};
  layer.mask_type = static_cast<int>(problem.tensors[kMask].dtype);
  layer.residual = problem.scalars[kResidual] != 0;
  layer.eps = static_cast<float>(problem.scalars[kEps]);
  layer.compute_units = problem.compute_units > 0 ? problem.compute_units : target.compute_units;

  const Tensor packed = plan.packed(target, problem, kPackedWeights);
  layer.panels = static_cast<const char*>(packed.data);
  layer.constants = static_cast<Constants*>(add_bytes(packed.data, panel_bytes(target, panels)));
  layer.weights_source = packed.source;
  return layer;
}

View reserve_planar(Plan& plan, const LayerArgs& layer, int rows, int64_t row, int planes,
                    int element_bytes) {
  const int64_t inner = rows * row, outer = inner * layer.inners, plane = outer * layer.outers;
  return {plan.take(plane * planes * element_bytes), outer, inner, row, 0, 1, plane};
}

void transpose(LayerArgs& args) {
  for (View* view : {&args.x, &args.mask, &args.out}) std::swap(view->row, view->position);
}

}  // namespace attnjit::templates::pair
