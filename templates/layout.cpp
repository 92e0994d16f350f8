#include "templates/layout.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <limits>
#include <span>

#include "support/error.hpp"

namespace attnjit::templates {
namespace {

using kernels::Args;
using kernels::View;

constexpr ErrorCode kInvalid = ErrorCode::kInvalidArgument;
constexpr int64_t kMaxPlanes = std::numeric_limits<int32_t>::max() / 2;

// What a tensor's last dimensions are.
enum class Shape { kQueries, kKeys, kPairs, kLse, kStats };

// An input may be broadcast. An output may not, or several threads would write one element.
enum class Role { kInput, kOutput, kBiasGradient };

struct Argument {
  std::string_view name;
  Tensor Problem::* tensor;
  View Args::* view;
  Shape shape;
  Role role;
};

constexpr Argument kArguments[] = {
    {"q", &Problem::q, &Args::q, Shape::kQueries, Role::kInput},
    {"k", &Problem::k, &Args::k, Shape::kKeys, Role::kInput},
    {"v", &Problem::v, &Args::v, Shape::kKeys, Role::kInput},
    {"bias", &Problem::bias, &Args::bias, Shape::kPairs, Role::kInput},
    {"mask", &Problem::mask, &Args::mask, Shape::kPairs, Role::kInput},
    {"gate", &Problem::gate, &Args::gate, Shape::kQueries, Role::kInput},
    {"out", &Problem::out, &Args::out, Shape::kQueries, Role::kOutput},
    {"lse", &Problem::lse, &Args::lse, Shape::kLse, Role::kOutput},
    {"stats", &Problem::stats, &Args::stats, Shape::kStats, Role::kOutput},
    {"grad_out", &Problem::grad_out, &Args::grad_out, Shape::kQueries, Role::kInput},
    {"grad_q", &Problem::grad_q, &Args::grad_q, Shape::kQueries, Role::kOutput},
    {"grad_k", &Problem::grad_k, &Args::grad_k, Shape::kKeys, Role::kOutput},
    {"grad_v", &Problem::grad_v, &Args::grad_v, Shape::kKeys, Role::kOutput},
    {"grad_bias", &Problem::grad_bias, &Args::grad_bias, Shape::kPairs, Role::kBiasGradient},
    {"grad_gate", &Problem::grad_gate, &Args::grad_gate, Shape::kQueries, Role::kOutput},
};
constexpr size_t kArgumentCount = std::size(kArguments);

using Dims = std::array<int64_t, kMaxRank>;

std::span<const int64_t> shape_of(const Tensor& tensor) {
  return {tensor.shape.data(), static_cast<size_t>(tensor.rank)};
}

void check_presence(const Problem& p) {
  const auto require = [](const Tensor& tensor, std::string_view name, std::string_view by) {
    if (!tensor) fail(kInvalid, "{} is missing, and {} needs it", name, by);
  };
  require(p.q, "q", "attention");
  require(p.k, "k", "attention");
  require(p.v, "v", "attention");
  require(p.out, "out", "attention");
  if (p.grad_out || p.grad_q || p.grad_k || p.grad_v || p.grad_bias || p.grad_gate) {
    require(p.grad_out, "grad_out", "a backward pass");
    require(p.stats, "stats", "a backward pass");
    require(p.grad_q, "grad_q", "a backward pass");
    require(p.grad_k, "grad_k", "a backward pass");
    require(p.grad_v, "grad_v", "a backward pass");
    if (p.grad_bias) require(p.bias, "bias", "grad_bias");
    if (p.grad_gate) require(p.gate, "gate", "grad_gate");
  }
  for (const auto& [tensor, name] :
       {std::pair{&p.q, "q"}, {&p.k, "k"}, {&p.v, "v"}, {&p.out, "out"}}) {
    if (tensor->rank < 3 || tensor->rank > kMaxRank) {
      fail(kInvalid, "{} has {} dimensions, but needs 3 to {}: [..., heads, length, dim]", name,
           tensor->rank, kMaxRank);
    }
  }
}

void check_dtype(const Argument& argument, const Tensor& tensor, DType of_q) {
  const bool is_statistic = argument.shape == Shape::kLse || argument.shape == Shape::kStats;
  const DType wanted = is_statistic ? DType::kF32 : of_q;
  if (argument.shape != Shape::kPairs && tensor.dtype != wanted) {
    fail(kInvalid, "the dtype of {} is {}, but must be {}{}", argument.name, name_of(tensor.dtype),
         name_of(wanted), is_statistic ? "" : ", like that of q");
  }
  if (argument.role == Role::kBiasGradient && tensor.dtype == DType::kBool) {
    fail(kInvalid, "the dtype of grad_bias is bool, but must be bf16, fp16 or fp32");
  }
}

// The tensor's strides over the dimensions of `out`, which are 0 where it is broadcast.
Dims strides_of(const Argument& argument, const Tensor& tensor, const Tensor& out, int64_t keys) {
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
        argument.role != Role::kOutput &&
        (d < rank - 2 || (argument.shape == Shape::kPairs && argument.role == Role::kInput));
    fits = extent >= 0 && (extent == wanted[d] || (extent == 1 && may_broadcast));
    if (extent > 1) strides[d] = tensor.strides[own];
  }
  if (!fits) {
    fail(kInvalid, "{} has the shape {}, which does not fit {}: out is {} and there are {} keys",
         argument.name, shape_of(tensor), std::span(wanted.data(), rank), shape_of(out), keys);
  }
  return strides;
}

void check_memory(const Argument& argument, const Tensor& tensor) {
  if (tensor.data == nullptr) fail(kInvalid, "the data pointer of {} is null", argument.name);
  if ((reinterpret_cast<uintptr_t>(tensor.data) & (size_of(tensor.dtype) - 1)) != 0) {
    fail(kInvalid, "the data of {} is not aligned to its {}-byte elements", argument.name,
         size_of(tensor.dtype));
  }
  for (int d = 0; argument.role != Role::kInput && d < tensor.rank; ++d) {
    if (tensor.shape[d] > 1 && tensor.strides[d] == 0) {
      fail(kInvalid, "{} is written to, but its dimension {} has a stride of 0", argument.name, d);
    }
  }
}

// A run of leading dimensions that every tensor steps through with one stride.
struct Group {
  int64_t extent = 1;
  std::array<int64_t, kArgumentCount> strides{};
};

constexpr size_t index_of(std::string_view name) {
  return std::ranges::find(kArguments, name, &Argument::name) - kArguments;
}

// How good a group is as the rows: best if it shares both the bias and its gradient.
std::pair<bool, int64_t> merit(const Group& group) {
  constexpr size_t kBias = index_of("bias"), kGradBias = index_of("grad_bias");
  return {group.extent > 1 && group.strides[kBias] == 0 && group.strides[kGradBias] == 0,
          group.extent};
}

}  // namespace

bool lay_out(const Problem& problem, Args& args) {
  check_presence(problem);
  const Tensor& out = problem.out;
  const int leading = out.rank - 3;
  const int64_t keys = problem.k.shape[problem.k.rank - 2];

  std::array<Dims, kArgumentCount> strides;
  std::array<size_t, kArgumentCount> present_storage;
  size_t present_count = 0;
  for (size_t a = 0; a < kArgumentCount; ++a) {
    const Tensor& tensor = problem.*kArguments[a].tensor;
    if (!tensor) continue;
    check_dtype(kArguments[a], tensor, problem.q.dtype);
    strides[a] = strides_of(kArguments[a], tensor, out, keys);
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
    const Tensor& tensor = problem.*kArguments[a].tensor;
    check_memory(kArguments[a], tensor);
    args.*kArguments[a].view = {
        tensor.data,         groups[0].strides[a],    groups[1].strides[a],   groups[2].strides[a],
        strides[a][leading], strides[a][leading + 1], strides[a][leading + 2]};
  }
  return true;
}

}  // namespace attnjit::templates
