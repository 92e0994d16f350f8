// From the caller's tensors to the kernels' views.
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <limits>

#include "support/error.hpp"
#include "templates/pair/pair.hpp"

namespace attnjit::templates::pair {
namespace {

constexpr ErrorCode kInvalid = ErrorCode::kInvalidArgument;
constexpr int kMaxCount = 1 << 30;  // of strips, and of a row's positions

std::span<const int64_t> shape_of(const Tensor& tensor) {
  return {tensor.shape.data(), static_cast<size_t>(tensor.rank)};
}

const Tensor& required(const Problem& problem, int role) {
  if (problem.tensors[role]) return problem.tensors[role];
  fail(kInvalid, "{} is missing, and {} needs it", problem.operation->tensors[role],
       problem.operation->name);
}

// A run of dimensions that x, mask and out each step through with one stride.
struct Group {
  int64_t extent = 1;
  std::array<int64_t, 3> strides{};
};

Group dimension_of(const Problem& problem, int d) {
  const Tensor &x = problem.tensors[kX], &mask = problem.tensors[kMask],
               &out = problem.tensors[kOut];
  Group group{x.shape[d]};
  if (group.extent == 1) return group;
  const int own = d - (x.rank - 1 - mask.rank);
  group.strides[kX] = x.strides[d];
  if (mask && own >= 0 && mask.shape[own] != 1) group.strides[kMask] = mask.strides[own];
  if (out) group.strides[kOut] = out.strides[d];
  return group;
}

void check_tensors(const Problem& problem, bool square) {
  const Tensor &x = problem.tensors[kX], &mask = problem.tensors[kMask],
               &out = problem.tensors[kOut];
  if (square && (x.rank < 3 || x.shape[x.rank - 2] != x.shape[x.rank - 3])) {
    fail(kInvalid, "x has the shape {}, but must be [..., N, N, channels]", shape_of(x));
  }
  if (out && (out.dtype != x.dtype || !std::ranges::equal(shape_of(out), shape_of(x)))) {
    fail(kInvalid, "out is {} {}, but must be {} {}, like x", name_of(out.dtype), shape_of(out),
         name_of(x.dtype), shape_of(x));
  }
  bool fits = mask.rank < x.rank;
  for (int d = 1; mask && fits && d <= mask.rank; ++d) {
    const int64_t extent = mask.shape[mask.rank - d];
    fits = extent == 1 || extent == x.shape[x.rank - 1 - d];
  }
  if (mask && !fits) {
    fail(kInvalid, "mask has the shape {}, which does not broadcast to {}", shape_of(mask),
         shape_of(x).first(x.rank - 1));
  }
}

// Outer, inner, row and position.
std::array<Group, 4> merge_dimensions(const Problem& problem, bool square) {
  const Tensor& x = problem.tensors[kX];
  std::array<Group, 4> groups;
  int d = x.rank - 2, first = 4;
  for (; square && first > 2; --d) groups[--first] = dimension_of(problem, d);
  for (const int fixed = first; d >= 0; --d) {
    const Group next = dimension_of(problem, d);
    if (next.extent == 1) continue;
    bool merges = first < fixed;
    for (size_t t = 0; merges && t < next.strides.size(); ++t)
      merges = next.strides[t] == groups[first].strides[t] * groups[first].extent;
    if (merges) {
      groups[first].extent *= next.extent;
    } else if (first > 0) {
      groups[--first] = next;
    } else {
      fail(ErrorCode::kUnsupported,
           "the leading dimensions of {} do not merge into {} or fewer, given the strides and "
           "broadcasts of x, mask and out: expand or copy one of them",
           shape_of(x), fixed);
    }
  }
  return groups;
}

}  // namespace

int extent_of(const Problem& problem, int role, int from_last) {
  const Tensor& tensor = required(problem, role);
  if (tensor.rank <= from_last) {
    fail(kInvalid, "{} has {} dimensions, but needs {} or more", problem.operation->tensors[role],
         tensor.rank, from_last + 1);
  }
  return static_cast<int>(std::min<int64_t>(tensor.shape[tensor.rank - 1 - from_last], kMaxCount));
}

void require_shape(const Problem& problem, int role, std::initializer_list<int64_t> shape) {
  const Tensor& tensor = required(problem, role);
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
  check_tensors(problem, square);
  const auto& t = problem.tensors;
  const double eps = problem.scalars[kEps] == 0 ? 1e-5 : problem.scalars[kEps];
  if (!(eps >= 1e-30 && eps <= 1)) fail(kInvalid, "eps is {}, but must be from 1e-30 to 1", eps);
  LayerArgs args{};
  args.residual = flag_of(problem, kResidual);
  if (std::ranges::count(shape_of(t[kX]), 0) != 0) return args;

  const auto [outer, inner, row, position] = merge_dimensions(problem, square);
  const int64_t strips = kernels::ceil_div<int64_t>(position.extent, kStrip);
  if (position.extent > kMaxCount ||
      outer.extent * inner.extent * row.extent > kMaxCount / strips) {
    fail(ErrorCode::kUnsupported, "x has the shape {}, which is too large: split its batch",
         shape_of(t[kX]));
  }
  static_cast<kernels::BatchShape&>(args) = {
      static_cast<int>(outer.extent), static_cast<int>(inner.extent), static_cast<int>(row.extent),
      static_cast<int>(strips)};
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
  const auto is_like_x = [](const Group& g) { return g.strides[kX] == g.strides[kOut]; };
  if (std::ranges::all_of(std::array{outer, inner, row, position}, is_like_x))
    plan.in_place = 1U << kX | 1U << kOut;
  return args;
}

void transpose(LayerArgs& args) {
  for (View* view : {&args.x, &args.mask, &args.out}) std::swap(view->row, view->position);
}

}  // namespace attnjit::templates::pair
