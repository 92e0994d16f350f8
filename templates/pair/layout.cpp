// From the caller's tensors to the kernels' views.
#include <fmt/ranges.h>

#include <algorithm>
#include <limits>

#include "support/error.hpp"
#include "templates/pair/pair.hpp"

namespace attnjit::templates::pair {
namespace {

constexpr ErrorCode kInvalid = ErrorCode::kInvalidArgument;
constexpr int kMaxCount = 1 << 30;  // of strips, and of a row's positions

// Returns the dimensions of x, with the strides of x, mask and out.
Dimensions check_tensors(const Problem& problem, bool square) {
  const Tensor &x = problem.tensors[kX], &mask = problem.tensors[kMask],
               &out = problem.tensors[kOut];
  if (square && (x.rank < 3 || x.shape[x.rank - 2] != x.shape[x.rank - 3])) {
    fail(kInvalid, "x has the shape {}, but must be [..., N, N, channels]", shape_of(x));
  }
  if (out && (out.dtype != x.dtype || !std::ranges::equal(shape_of(out), shape_of(x)))) {
    fail(kInvalid, "out is {} {}, but must be {} {}, like x", name_of(out.dtype), shape_of(out),
         name_of(x.dtype), shape_of(x));
  }
  Dimensions dimensions;
  const auto positions = shape_of(x).first(x.rank - 1);
  if (mask && !enter_strides(problem, kMask, positions, x.rank, dimensions)) {
    fail(kInvalid, "mask has the shape {}, which does not broadcast to {}", shape_of(mask),
         positions);
  }
  enter_strides(problem, kX, shape_of(x), 0, dimensions);
  if (out) enter_strides(problem, kOut, shape_of(x), 0, dimensions);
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

int extent_of(const Problem& problem, int role, int from_last) {
  const Tensor& tensor = required_tensor(problem, role, problem.operation->name);
  if (tensor.rank <= from_last) {
    fail(kInvalid, "{} has {} dimensions, but needs {} or more", problem.operation->tensors[role],
         tensor.rank, from_last + 1);
  }
  return static_cast<int>(std::min<int64_t>(tensor.shape[tensor.rank - 1 - from_last], kMaxCount));
}

void require_shape(const Problem& problem, int role, std::initializer_list<int64_t> shape) {
  const Tensor& tensor = required_tensor(problem, role, problem.operation->name);
  const std::string_view name = problem.operation->tensors[role];
  if (!std::ranges::equal(shape_of(tensor), shape)) {
    fail(kInvalid, "{} has the shape {}, but must have {}", name, shape_of(tensor),
         std::span(shape));
  }
  if (tensor.dtype == DType::kBool)
    fail(kInvalid, "the dtype of {} is bool, but must be bf16, fp16 or fp32", name);
}

void require_aligned(const Problem& problem, int role) {
  const Tensor& tensor = problem.tensors[role];
  int64_t bits = static_cast<int64_t>(reinterpret_cast<uintptr_t>(tensor.data) % 16);
  for (int d = 0; d + 1 < tensor.rank; ++d) {
    if (tensor.shape[d] > 1) bits |= tensor.strides[d] << size_of(tensor.dtype) / 2;
  }
  if (bits >= 0 && bits % 16 == 0 && tensor.strides[tensor.rank - 1] == 1) return;
  fail(ErrorCode::kUnsupported,
       "{} has the strides {}, but its last must be 1, and the others and its address non-negative "
       "multiples of 16 bytes: copy it",
       problem.operation->tensors[role], std::span(tensor.strides.data(), tensor.rank));
}

bool flag_of(const Problem& problem, int scalar) {
  const double value = problem.scalars[scalar];
  if (value == 0 || value == 1) return value == 1;
  fail(kInvalid, "{} is {}, but must be 0 or 1", problem.operation->scalars[scalar], value);
}

Fields sign(const Problem& problem, Plan& plan, Fields fields) {
  fields.channels = extent_of(problem, kX, 0);
  fields.dtype = problem.tensors[kX].dtype;
  if (fields.dtype == DType::kF32 && problem.precision != Precision::kFull)
    fields.precision = Precision::kTF32;
  plan.signature = Signature::of(*problem.operation, fields);
  validate(plan.signature);
  return fields;
}

LayerArgs lay_out(const Target& target, const Problem& problem, Plan& plan, bool square) {
  const Dimensions all = check_tensors(problem, square);
  const auto& t = problem.tensors;
  const double eps = problem.scalars[kEps] == 0 ? 1e-5 : problem.scalars[kEps];
  if (!(eps >= 1e-30 && eps <= 1)) fail(kInvalid, "eps is {}, but must be from 1e-30 to 1", eps);
  LayerArgs args{};
  args.residual = flag_of(problem, kResidual);
  if (std::ranges::count(shape_of(t[kX]), 0) != 0) return args;

  const auto [outer, inner, row, position] = four_dimensions(all, t[kX], square);
  const int64_t strips = kernels::ceil_div<int64_t>(position.extent, kStrip);
  if (position.extent > kMaxCount ||
      outer.extent * inner.extent * row.extent > kMaxCount / strips) {
    fail(ErrorCode::kUnsupported, "x has the shape {}, which is too large: split its batch",
         shape_of(t[kX]));
  }
  args.outers = static_cast<int>(outer.extent);
  args.inners = static_cast<int>(inner.extent);
  args.rows = static_cast<int>(row.extent);
  args.row_strips = static_cast<int>(strips);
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
    require_aligned(problem, role);
    if (std::max(square ? view->row : 0, view->position) >
        std::numeric_limits<uint32_t>::max() / 4) {
      fail(ErrorCode::kUnsupported, "the positions of {} are 2^30 elements or more apart: copy it",
           problem.operation->tensors[role]);
    }
  }
  args.length = static_cast<int>(position.extent);
  args.mask_type = static_cast<int>(t[kMask].dtype);
  args.eps = static_cast<float>(eps);
  args.compute_units = problem.compute_units > 0 ? problem.compute_units : target.compute_units;
  if (t[kOut]) plan.outputs |= 1U << kOut;
  const auto is_like_x = [](const Dimension& d) { return d.strides[kX] == d.strides[kOut]; };
  if (std::ranges::all_of(std::array{outer, inner, row, position}, is_like_x))
    plan.in_place = 1U << kX | 1U << kOut;
  return args;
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
