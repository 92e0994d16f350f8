// From the caller's tensors to the kernels' views.
#include <fmt/ranges.h>

#include <algorithm>
#include <limits>

#include "support/error.hpp"
#include "templates/ops/attention/attention.hpp"

namespace attnjit::templates::attention {
namespace {

using kernels::View;

constexpr ErrorCode kInvalid = ErrorCode::kInvalidArgument;

// What a tensor's last dimensions are.
enum class Shape { kQueries, kKeys, kPairs, kLse, kStats };

struct Argument {
  View Args::* view;
  Shape shape;
};

// By role.
constexpr Argument kArguments[kRoles] = {
    {&Args::q, Shape::kQueries},        {&Args::k, Shape::kKeys},
    {&Args::v, Shape::kKeys},           {&Args::bias, Shape::kPairs},
    {&Args::mask, Shape::kPairs},       {&Args::gate, Shape::kQueries},
    {&Args::grad_out, Shape::kQueries}, {&Args::out, Shape::kQueries},
    {&Args::lse, Shape::kLse},          {&Args::stats, Shape::kStats},
    {&Args::grad_q, Shape::kQueries},   {&Args::grad_k, Shape::kKeys},
    {&Args::grad_v, Shape::kKeys},      {&Args::grad_bias, Shape::kPairs},
    {&Args::grad_gate, Shape::kQueries}};

// Returns whether the call is a backward pass.
bool check_presence(const Problem& problem) {
  const auto& t = problem.tensors;
  for (const Role role : {kQ, kK, kV, kOut}) {
    if (t[role].rank >= 3) continue;
    fail(kInvalid, "{} has {} dimensions, but needs 3 to {}: [..., heads, length, dim]",
         kOperation.tensors[role].name, t[role].rank, kMaxRank);
  }
  if (!(t[kGradOut] || t[kGradQ] || t[kGradK] || t[kGradV] || t[kGradBias] || t[kGradGate]))
    return false;
  for (const Role role : {kGradOut, kStats, kGradQ, kGradK, kGradV})
    required_tensor(problem, role, "a backward pass");
  if (t[kPackedBias]) fail(kInvalid, "packed_bias serves only a forward pass");
  if (t[kGradBias]) required_tensor(problem, kBias, "grad_bias");
  if (t[kGradGate]) required_tensor(problem, kGate, "grad_gate");
  return true;
}

// Enters the tensor's strides along the dimensions of `out`. An output may not be broadcast, or
// several threads would write one element.
void check_shape(const Problem& problem, int role, int64_t keys, Dimensions& dimensions) {
  const Tensor& out = problem.tensors[kOut];
  const Shape shape = kArguments[role].shape;
  auto extents = out.shape;
  const int rank = shape == Shape::kLse ? out.rank - 1 : out.rank;
  if (shape == Shape::kKeys) extents[rank - 2] = keys;
  if (shape == Shape::kPairs) extents[rank - 1] = keys;
  if (shape == Shape::kStats) extents[rank - 1] = 2;
  const std::span wanted(extents.data(), rank);

  int broadcast = role < kOut || role == kGradBias ? rank - 2 : 0;
  if (role == kBias || role == kMask) broadcast = rank;
  if (enter_strides(problem, role, wanted, broadcast, dimensions)) return;
  fail(kInvalid, "{} has the shape {}, which does not fit {}: out is {} and there are {} keys",
       kOperation.tensors[role].name, shape_of(problem.tensors[role]), wanted, shape_of(out), keys);
}

// How good a dimension is as the rows: best if it shares both the bias and its gradient.
std::pair<bool, int64_t> merit(const Dimension& d) {
  return {d.extent > 1 && d.strides[kBias] == 0 && d.strides[kGradBias] == 0, d.extent};
}

// Puts the rows last. The matrices of a packed bias must keep their order.
void choose_rows(std::array<Dimension, 3>& groups, bool packed) {
  Dimension* rows = std::ranges::max_element(groups, {}, merit);
  if (!packed) return std::iter_swap(rows, &groups[2]);
  while (!merit(*rows).first && rows != &groups[2] && rows[1].extent > 1) ++rows;
  std::rotate(rows, rows + 1, groups.end());
}

}  // namespace

bool lay_out(const Problem& problem, Plan& plan, Args& args) {
  const bool backward = check_presence(problem);
  const Tensor& out = problem.tensors[kOut];
  const int leading = out.rank - 3;
  const int64_t keys = problem.tensors[kK].shape[problem.tensors[kK].rank - 2];

  Dimensions dimensions;
  for (int role = 0; role < kRoles; ++role) {
    if (problem.tensors[role]) check_shape(problem, role, keys, dimensions);
  }
  if (keys == 0 || std::ranges::count(shape_of(out), 0) != 0) return false;

  int64_t planes = out.shape[leading];
  for (int d = 0; d < leading; ++d) {
    if (out.shape[d] == 1) continue;
    dimensions[d].extent = out.shape[d];
    if (__builtin_mul_overflow(planes, out.shape[d], &planes) || planes > kMaxPlanes) {
      fail(ErrorCode::kUnsupported,
           "out has the shape {}, but batch x rows x heads may be at most {}", shape_of(out),
           kMaxPlanes);
    }
  }
  std::array<Dimension, 3> groups;
  merge_dimensions(std::span(dimensions).first(leading), groups, shape_of(out), "all tensors");
  choose_rows(groups, static_cast<bool>(problem.tensors[kPackedBias]));

  const auto clamp = [](int64_t n) {
    return static_cast<int>(std::min<int64_t>(n, std::numeric_limits<int>::max()));
  };
  args.outers = clamp(groups[0].extent);
  args.inners = clamp(groups[1].extent);
  args.rows = clamp(groups[2].extent);
  args.heads = clamp(out.shape[leading]);
  args.queries = clamp(out.shape[leading + 1]);
  args.keys = clamp(keys);
  args.head_dim = clamp(out.shape[leading + 2]);
  for (int role = 0; role < kRoles; ++role) {
    if (!problem.tensors[role]) continue;
    if (backward && role < kGradQ) plan.outputs.reset(role);
    const auto outer = [&](int d) { return groups[d].strides[role]; };
    const auto inner = [&](int d) { return dimensions[leading + d].strides[role]; };
    plan.bind(
        args.*kArguments[role].view,
        {problem.tensors[role].data, outer(0), outer(1), outer(2), inner(0), inner(1), inner(2)},
        role);
  }
  return true;
}

}  // namespace attnjit::templates::attention
