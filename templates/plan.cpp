#include "templates/plan.hpp"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numbers>

#include "support/error.hpp"
#include "templates/config.hpp"
#include "templates/layout.hpp"

namespace attnjit::templates {
namespace {

using kernels::Args;
using kernels::ceil_div;
using kernels::kHelperThreads;
using kernels::kStep;
using kernels::Packed;
using kernels::Planes;
using kernels::round_up;
using kernels::View;

// With fewer rows, tiles of one row fill the chip better.
constexpr int kManyRows = 16;

// A packed bias up to this size stays in the last-level cache while all its heads are in use.
constexpr int64_t kResidentBiasBytes = 12 << 20;

// The rows are split for the bias gradient until there are about this many 128 x 64 tiles.
constexpr int kBiasGradientTiles = 2048, kFewestRowsPerSplit = 16;

// The last rows get blocks of one turn, until there are about this many: twice what a GPU runs at
// once. They fill the gaps that the longer walks leave at the end.
constexpr int kSingleRowBlocks = 768;

static_assert(kWorkspacePeriod % kernels::kMapBytes == 0);

constexpr int64_t kMaxBlocks = std::numeric_limits<int32_t>::max();
constexpr double kSmallestScale = 1e-12, kLargestScale = 1e12;

int64_t count(const Planes& p) { return int64_t{p.outers} * p.inners * p.rows * p.heads; }

uint32_t checked_blocks(double blocks) {
  if (blocks > kMaxBlocks) {
    fail(ErrorCode::kUnsupported,
         "the call needs {:.0f} blocks, and the limit is {}: split its rows", blocks, kMaxBlocks);
  }
  return static_cast<uint32_t>(blocks);
}

// Hands out parts of the workspace.
class Arena {
 public:
  explicit Arena(void* base) : base_(reinterpret_cast<uintptr_t>(base)) {}

  template <typename T = void>
  T* take(int64_t bytes) {
    const uintptr_t address = base_ + used_;
    used_ += ceil_div<int64_t>(bytes, 256) * 256;
    return reinterpret_cast<T*>(address);
  }
  size_t used() const { return used_; }

 private:
  uintptr_t base_;
  size_t used_ = 0;
};

// The planes in which a tensor really differs.
Planes distinct_planes(const Args& args, const View& view) {
  return {view.outer != 0 ? args.outers : 1, view.inner != 0 ? args.inners : 1,
          view.row != 0 ? args.rows : 1, view.head != 0 ? args.heads : 1};
}

// Whether the kernels may move the tensor 16 bytes at a time. An absent one is aligned.
bool is_aligned(const View& view, const Args& args, const Signature& signature) {
  if (view.data == nullptr) return true;
  const int size = size_of(signature.dtype);
  const int64_t steps = (view.outer | view.inner | view.row | view.head | view.position) * size;
  // Offsets between planes must fit a tensor map's coordinate.
  const double last_plane = 1.0 * view.outer * (args.outers - 1) +
                            1.0 * view.inner * (args.inners - 1) +
                            1.0 * view.row * (args.rows - 1) + 1.0 * view.head * (args.heads - 1);
  return signature.can_be_aligned() && view.column == 1 && steps >= 0 &&
         ((reinterpret_cast<uintptr_t>(view.data) | steps) & 15) == 0 &&
         view.position * size <= std::numeric_limits<uint32_t>::max() &&
         last_plane * size / kernels::kMapUnitBytes < std::numeric_limits<int32_t>::max();
}

Signature signature_of(const Problem& problem, const Args& args) {
  const int64_t dim = problem.out.shape[problem.out.rank - 1];
  Signature s{.heads = args.heads,
              .head_dim = static_cast<int>(std::min<int64_t>(dim, std::numeric_limits<int>::max())),
              .queries = args.queries,
              .keys = args.keys,
              .dtype = problem.q.dtype,
              .bias = problem.bias.dtype,
              .precision = problem.q.dtype == DType::kF32 ? problem.precision : Precision::kFull,
              .shared_bias = args.bias.row == 0 && args.rows > 1,
              .pair_mask = args.mask.position != 0,
              .backward = static_cast<bool>(problem.grad_out),
              .bias_gradient = static_cast<bool>(problem.grad_bias)};
  validate(s);
  for (const View* view : {&args.q, &args.k, &args.v, &args.out, &args.gate, &args.grad_q,
                           &args.grad_k, &args.grad_v}) {
    s.aligned &= is_aligned(*view, args, s);
  }
  return s;
}

void set_scale(Args& args, double scale, int head_dim) {
  if (scale == 0) scale = 1 / std::sqrt(head_dim);
  if (!(std::abs(scale) >= kSmallestScale && std::abs(scale) <= kLargestScale)) {
    fail(std::isfinite(scale) ? ErrorCode::kUnsupported : ErrorCode::kInvalidArgument,
         "the scale is {}, but its magnitude must be from {} to {}", scale, kSmallestScale,
         kLargestScale);
  }
  args.scale = static_cast<float>(scale);
  args.inverse_scale = static_cast<float>(1 / scale);
  args.score_scale = static_cast<float>(scale * std::numbers::log2e);
}

// A walk reads one bias for all its rows.
int walked_rows(const Args& args) {
  const int single_rows = ceil_div(kSingleRowBlocks, args.heads * ceil_div(args.queries, 128));
  return args.bias.row != 0 ? 0 : std::max(args.rows - single_rows, 0);
}

// An array in fragment order, as the kernels' Piece divides it.
struct PairArray {
  Planes planes;
  int tiles, owned, streamed;

  int64_t elements() const { return count(planes) * tiles * owned * round_up(streamed, kStep); }
  uint32_t blocks() const {
    // A thread has half of the 32 elements that one owned position has in a step.
    const int64_t tile_threads = int64_t{owned} * ceil_div(streamed, kStep) * 2 * planes.heads;
    return checked_blocks(1.0 * planes.outers * planes.inners * planes.rows * tiles *
                          static_cast<double>(ceil_div<int64_t>(tile_threads, kHelperThreads)));
  }
};

Packed plan_pairs(const Plan& plan, const View& view, DType source, DType type, int owned,
                  Arena& arena) {
  const Args& args = plan.args;
  Packed packed{.planes = distinct_planes(args, view),
                .query_tiles = view.position != 0 ? ceil_div(args.queries, owned) : 1,
                .source_type = static_cast<int>(source)};
  const int overrun = owned * kStep;  // the kernels read one step ahead
  const PairArray by_query{packed.planes, packed.query_tiles, owned, args.keys};
  packed.query_blocks = by_query.blocks();
  packed.by_query = arena.take((by_query.elements() + overrun) * size_of(type));
  if (plan.signature.backward) {
    const PairArray by_key{packed.planes, ceil_div(args.keys, owned), owned, args.queries};
    packed.key_blocks = by_key.blocks();
    packed.by_key = arena.take((by_key.elements() + overrun) * size_of(type));
  }
  return packed;
}

// A call with no mask has one too: it is what keeps the padding out of the softmax.
Packed plan_key_mask(const Args& args, DType source, Arena& arena) {
  const Planes planes = distinct_planes(args, args.mask);
  const int padded = round_up(args.keys, kStep);
  return {.by_query = arena.take(count(planes) * padded * 4),
          .planes = planes,
          .source_type = static_cast<int>(source),
          .query_blocks = checked_blocks(
              static_cast<double>(count(planes) * ceil_div(padded, kHelperThreads)))};
}

void plan_bias_gradient(Args& args, DType dtype, int owned, Arena& arena) {
  args.grad_bias_type = static_cast<int>(dtype);
  args.grad_bias_planes = distinct_planes(args, args.grad_bias);
  // The split follows from the problem alone, so that no tile changes the order of the sum.
  const int64_t tiles = count({args.outers, args.inners, 1, args.heads}) *
                        ceil_div(args.queries, 128) * ceil_div(args.keys, 64);
  const int splits = static_cast<int>(std::max<int64_t>(kBiasGradientTiles / tiles, 1));
  const bool rows_are_summed = args.grad_bias.row == 0 && args.bias.row == 0;
  args.rows_per_split =
      rows_are_summed ? std::max(ceil_div(args.rows, splits), kFewestRowsPerSplit) : 1;
  args.splits = ceil_div(args.rows, args.rows_per_split);
  const PairArray partials{{args.outers, args.inners, args.splits, args.heads},
                           ceil_div(args.queries, owned),
                           owned,
                           args.keys};
  args.bias_partials = arena.take<float>(partials.elements() * 4);
}

void plan_backward(Plan& plan, Arena& arena) {
  Args& args = plan.args;
  const Signature& s = plan.signature;
  const int64_t planes = count({args.outers, args.inners, args.rows, args.heads});
  args.query_stats =
      arena.take<float>(planes * kernels::kStatCount * round_up(args.queries, kStep) * 4);

  args.gradients_aligned =
      s.aligned && is_aligned(args.grad_out, args, s) && is_aligned(args.grad_gate, args, s);
  const int64_t position = int64_t{args.heads} * s.head_dim, row = position * args.queries;
  args.grad_ungated = {arena.take(planes * args.queries * s.head_dim * size_of(s.dtype)),
                       row * args.rows * args.inners,
                       row * args.rows,
                       row,
                       s.head_dim,
                       position,
                       1};
}

double block_count(const Variant& variant, const Args& args) {
  const kernels::Config config = config_of(variant);
  const double batches = 1.0 * args.outers * args.inners;
  switch (variant.kernel) {
    case Kernel::kPack:
      return 1.0 * args.packed_bias.query_blocks + args.packed_bias.key_blocks +
             args.packed_mask.query_blocks + args.packed_mask.key_blocks;
    case Kernel::kBackwardPrepare:
      return batches * args.rows *
             ceil_div(round_up(args.queries, kStep) * args.heads, kHelperThreads);
    case Kernel::kBackwardReduce:
      return PairArray{args.grad_bias_planes, ceil_div(args.queries, config.owned()),
                       config.owned(), args.keys}
          .blocks();
    case Kernel::kBackwardBias:
      return batches * args.splits * args.heads * ceil_div(args.queries, config.block_owned()) *
             ceil_div(args.keys, config.block_streamed());
    default:
      const int owned = variant.kernel == Kernel::kBackwardKey ? args.keys : args.queries;
      return batches * args.heads * config.row_blocks(args) * ceil_div(owned, config.block_owned());
  }
}

}  // namespace

Plan make_plan(const Target& target, const Problem& problem, void* workspace) {
  Plan plan{};
  Args& args = plan.args;
  if (!lay_out(problem, args)) return plan;
  const Signature& s = plan.signature = signature_of(problem, args);
  args.head_dim = s.head_dim;
  set_scale(args, problem.scale, s.head_dim);
  plan.variant_count =
      select_variants(target, s, s.shared_bias && args.rows >= kManyRows, plan.variant_storage);

  const int owned = config_of(plan.variant_storage[0]).owned();
  Arena arena(workspace);
  if (problem.bias) args.packed_bias = plan_pairs(plan, args.bias, s.bias, s.bias, owned, arena);
  args.heads_adjacent =
      int64_t{args.heads} * args.queries * args.keys * size_of(s.bias) <= kResidentBiasBytes ||
      !problem.bias || !s.shared_bias;
  args.walked_rows = walked_rows(args);
  args.packed_mask =
      s.pair_mask ? plan_pairs(plan, args.mask, problem.mask.dtype, DType::kF32, owned, arena)
                  : plan_key_mask(args, problem.mask.dtype, arena);
  if (s.backward) {
    plan_backward(plan, arena);
    if (s.bias_gradient) plan_bias_gradient(args, problem.grad_bias.dtype, owned, arena);
  }
  // These are taken even if unused, so that the workspace's size depends on no address.
  auto* any_flag = arena.take<unsigned>(4);
  if (config_of(plan.variants().back()).is_redo()) args.any_flag = any_flag;
  char* maps = arena.take<char>((kernels::kMapCount + 1) * kernels::kMapBytes);
  if (target.family == Family::kHopper && s.aligned && s.dtype != DType::kF32) {
    args.tensor_maps = maps + -reinterpret_cast<uintptr_t>(maps) % kernels::kMapBytes;
  }
  plan.workspace_bytes = arena.used();
  for (const Variant& variant : plan.variants()) checked_blocks(block_count(variant, args));
  return plan;
}

void move_workspace(Args& args, const void* from, const void* to) {
  const uintptr_t distance = reinterpret_cast<uintptr_t>(to) - reinterpret_cast<uintptr_t>(from);
  const auto move = [&]<typename T>(T*& part) {
    if (part != nullptr) part = reinterpret_cast<T*>(reinterpret_cast<uintptr_t>(part) + distance);
  };
  for (Packed* packed : {&args.packed_bias, &args.packed_mask}) {
    move(packed->by_query);
    move(packed->by_key);
  }
  move(args.tensor_maps);
  move(args.any_flag);
  move(args.grad_ungated.data);
  move(args.query_stats);
  move(args.bias_partials);
}

LaunchShape launch_shape(const Variant& variant, const Args& args) {
  uint32_t blocks = checked_blocks(block_count(variant, args));
  if (config_of(variant).is_redo()) blocks = std::min(blocks, kernels::kRedoBlocks);
  return {{std::min(blocks, kernels::kGridWidth), ceil_div(blocks, kernels::kGridWidth), 1},
          static_cast<uint32_t>(block_threads(variant))};
}

uint32_t dynamic_shared_bytes(const Variant& variant) {
  const bool dynamic = variant.target->vendor == Vendor::kNvidia && is_tiled(variant.kernel);
  return dynamic ? config_of(variant).shared_bytes() : 0;
}

}  // namespace attnjit::templates
