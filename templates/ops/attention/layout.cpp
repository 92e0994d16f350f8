// From the caller's tensors to the kernels' views.
#include <fmt/ranges.h>

#include <algorithm>
#include <limits>
#include <span>

#include "support/error.hpp"
#include "templates/ops/attention/attention.hpp"

namespace attnjit::templates::attention {
namespace {

using kernels::View;

constexpr ErrorCode kInvalid = ErrorCode::kInvalidArgument;
constexpr int64_t kMaxPlanes = std::numeric_limits<int32_t>::max() / 2;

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

using Dims = std::array<int64_t, kMaxRank>;

std::span<const int64_t> shape_of(const Tensor& tensor) {
  return {tensor.shape.data(), static_cast<size_t>(tensor.rank)};
}

// Returns whether the call is a backward pass.
bool check_presence(const Problem& problem) {
  const auto& t = problem.tensors;
  const auto require = [&](Role role, std::string_view by) {
    if (!t[role]) fail(kInvalid, "{} is missing, and {} needs it", kOperation.tensors[role], by);
  };
  for (const Role role : {kQ, kK, kV, kOut}) {
    require(role, "attention");
    if (t[role].rank >= 3) continue;
    fail(kInvalid, "{} has {} dimensions, but needs 3 to {}: [..., heads, length, dim]",
         kOperation.tensors[role], t[role].rank, kMaxRank);
  }
  if (!(t[kGradOut] || t[kGradQ] || t[kGradK] || t[kGradV] || t[kGradBias] || t[kGradGate]))
    return false;
  for (const Role role : {kGradOut, kStats, kGradQ, kGradK, kGradV})
    require(role, "a backward pass");
  if (t[kGradBias]) require(kBias, "grad_bias");
  if (t[kGradGate]) require(kGate, "grad_gate");
  return true;
}

void check_dtype(size_t role, const Tensor& tensor, DType of_q) {
  const Argument& argument = kArguments[role];
  const bool is_statistic = argument.shape == Shape::kLse || argument.shape == Shape::kStats;
  const DType wanted = is_statistic ? DType::kF32 : of_q;
  if (argument.shape != Shape::kPairs && tensor.dtype != wanted) {
    fail(kInvalid, "the dtype of {} is {}, but must be {}{}", kOperation.tensors[role],
         name_of(tensor.dtype), name_of(wanted), is_statistic ? "" : ", like that of q");
  }
  if (role == kGradBias && tensor.dtype == DType::kBool) {
    fail(kInvalid, "the dtype of grad_bias is bool, but must be bf16, fp16 or fp32");
  }
}

// The tensor's strides over the dimensions of `out`, which are 0 where it is broadcast.
// An output may not be broadcast, or several threads would write one element.
Dims strides_of(size_t role, const Tensor& tensor, const Tensor& out, int64_t keys) {
  const Argument& argument = kArguments[role];
  Dims wanted = out.shape;
  const int rank = argument.shape == Shape::kLse ? out.rank - 1 : out.rank;
  if (argument.shape == Shape::kKeys) wanted[rank - 2] = keys;
  if (argument.shape == Shape::kPairs) wanted[rank - 1] = keys;
  if (argument.shape == Shape::kStats) wanted[rank - 1] = 2;

  Dims strides{};
  bool fits = tensor.rank >= 0 && tensor.rank <= rank;
  for (int d = rank - 1, own = tensor.rank - 1; fits && d >= 0; --d, --own) {
    const int64_t extent = own >= 0 ? tensor.shape[own] : 1;
    const bool may_broadcast =
        role == kBias || role == kMask || (d < rank - 2 && (role < kOut || role == kGradBias));
    fits = extent >= 0 && (extent == wanted[d] || (extent == 1 && may_broadcast));
    if (extent > 1) strides[d] = tensor.strides[own];
  }
  if (!fits) {
    fail(kInvalid, "{} has the shape {}, which does not fit {}: out is {} and there are {} keys",
         kOperation.tensors[role], shape_of(tensor), std::span(wanted.data(), rank), shape_of(out),
         keys);
  }
  return strides;
}

// A run of leading dimensions that every tensor steps through with one stride.
struct Group {
  int64_t extent = 1;
  std::array<int64_t, kRoles> strides{};
};

// How good a group is as the rows: best if it shares both the bias and its gradient.
std::pair<bool, int64_t> merit(const Group& group) {
  return {group.extent > 1 && group.strides[kBias] == 0 && group.strides[kGradBias] == 0,
          group.extent};
}

}  // namespace

bool lay_out(const Problem& problem, Plan& plan, Args& args) {
  const bool backward = check_presence(problem);
  const Tensor& out = problem.tensors[kOut];
  const int leading = out.rank - 3;
  const int64_t keys = problem.tensors[kK].shape[problem.tensors[kK].rank - 2];

  std::array<Dims, kRoles> strides;
  std::array<size_t, kRoles> present_storage;
  size_t present_count = 0;
  for (size_t a = 0; a < kRoles; ++a) {
    const Tensor& tensor = problem.tensors[a];
    if (!tensor) continue;
    check_dtype(a, tensor, problem.tensors[kQ].dtype);
    strides[a] = strides_of(a, tensor, out, keys);
    present_storage[present_count++] = a;
  }
  const std::span present(present_storage.data(), present_count);
  if (keys == 0 || std::ranges::count(shape_of(out), 0) != 0) return false;

  std::array<Group, 3> groups;
  size_t count = 0;
  int64_t planes = out.shape[leading];
  for (int d = 0; d < leading; ++d) {
    if (out.shape[d] == 1) continue;
    if (__builtin_mul_overflow(planes, out.shape[d], &planes) || planes > kMaxPlanes) {
      fail(ErrorCode::kUnsupported,
           "out has the shape {}, but batch x rows x heads may be at most {}", shape_of(out),
           kMaxPlanes);
    }
    const bool merges = count > 0 && std::ranges::all_of(present, [&](size_t a) {
                          return groups[count - 1].strides[a] == strides[a][d] * out.shape[d];
                        });
    if (!merges && ++count > groups.size()) {
      fail(ErrorCode::kUnsupported,
           "the leading dimensions of {} do not merge into 3 or fewer, given the strides and "
           "broadcasts of all tensors: expand or copy one of them",
           shape_of(out));
    }
    groups[count - 1].extent *= out.shape[d];
    for (const size_t a : present) groups[count - 1].strides[a] = strides[a][d];
  }
  std::iter_swap(std::ranges::max_element(groups, {}, merit), &groups[2]);

  const auto clamp = [](int64_t n) {
    return static_cast<int>(std::min<int64_t>(n, std::numeric_limits<int>::max()));
  };
  args.outers = clamp(groups[0].extent);
  args.inners = clamp(groups[1].extent);
  args.rows = clamp(groups[2].extent);
  args.heads = clamp(out.shape[leading]);
  args.queries = clamp(out.shape[leading + 1]);
  args.keys = clamp(keys);
  for (const size_t a : present) {
    const Tensor& tensor = problem.tensors[a];
    plan.arguments.note((args.*kArguments[a].view).data, static_cast<int>(a));
    if (a >= (backward ? kGradQ : kOut)) plan.outputs |= 1U << a;
    args.*kArguments[a].view = {
        tensor.data,         groups[0].strides[a],    groups[1].strides[a],   groups[2].strides[a],
        strides[a][leading], strides[a][leading + 1], strides[a][leading + 2]};
  }
  return true;
}

}  // namespace attnjit::templates::attention
