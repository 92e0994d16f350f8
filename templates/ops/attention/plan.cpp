// What a call passes to its kernels, and its workspace.
#include <algorithm>
#include <cmath>
#include <limits>
#include <numbers>

#include "support/error.hpp"
#include "templates/ops/attention/attention.hpp"

namespace attnjit::templates::attention {
namespace {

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

constexpr double kSmallestScale = 1e-12, kLargestScale = 1e12;

int64_t count(const Planes& p) { return int64_t{p.outers} * p.inners * p.rows * p.heads; }

// The planes in which a tensor really differs.
Planes distinct_planes(const Args& args, const View& view) {
  return {view.outer != 0 ? args.outers : 1, view.inner != 0 ? args.inners : 1,
          view.row != 0 ? args.rows : 1, view.head != 0 ? args.heads : 1};
}

// Whether the kernels may move the tensor 16 bytes at a time. An absent one is aligned.
bool is_aligned(const View& view, const Args& args, const Fields& signature) {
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

Fields fields_of(const Problem& problem, const Args& args) {
  const auto& t = problem.tensors;
  const int64_t dim = t[kOut].shape[t[kOut].rank - 1];
  Fields s{.heads = args.heads,
           .head_dim = static_cast<int>(std::min<int64_t>(dim, std::numeric_limits<int>::max())),
           .queries = args.queries,
           .keys = args.keys,
           .dtype = t[kQ].dtype,
           .bias = t[kBias].dtype,
           .precision = t[kQ].dtype == DType::kF32 ? problem.precision : Precision::kFull,
           .shared_bias = args.bias.row == 0 && args.rows > 1,
           .pair_mask = args.mask.position != 0,
           .backward = static_cast<bool>(t[kGradOut]),
           .bias_gradient = static_cast<bool>(t[kGradBias])};
  validate(s.signature());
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

void plan_pairs(Plan& plan, const Args& args, const View& view, DType source, DType type, int owned,
                Packed& packed) {
  packed = {.planes = distinct_planes(args, view),
            .query_tiles = view.position != 0 ? ceil_div(args.queries, owned) : 1,
            .source_type = static_cast<int>(source)};
  const int overrun = owned * kStep;  // the kernels read one step ahead
  const PairArray by_query{packed.planes, packed.query_tiles, owned, args.keys};
  packed.query_blocks = by_query.blocks();
  plan.reserve(packed.by_query, (by_query.elements() + overrun) * size_of(type));
  if (plan.signature.as<Fields>().backward) {
    const PairArray by_key{packed.planes, ceil_div(args.keys, owned), owned, args.queries};
    packed.key_blocks = by_key.blocks();
    plan.reserve(packed.by_key, (by_key.elements() + overrun) * size_of(type));
  }
}

// A call with no mask has one too: it is what keeps the padding out of the softmax.
void plan_key_mask(Plan& plan, Args& args, DType source) {
  const Planes planes = distinct_planes(args, args.mask);
  const int padded = round_up(args.keys, kStep);
  args.packed_mask = {.planes = planes,
                      .source_type = static_cast<int>(source),
                      .query_blocks = checked_blocks(
                          static_cast<double>(count(planes) * ceil_div(padded, kHelperThreads)))};
  plan.reserve(args.packed_mask.by_query, count(planes) * padded * 4);
}

void plan_bias_gradient(Plan& plan, Args& args, DType dtype, int owned) {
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
  plan.reserve(args.bias_partials, partials.elements() * 4);
}

void plan_backward(Plan& plan, Args& args, const Fields& s) {
  const int64_t planes = count({args.outers, args.inners, args.rows, args.heads});
  plan.reserve(args.query_stats, planes * kernels::kStatCount * round_up(args.queries, kStep) * 4);

  args.gradients_aligned =
      s.aligned && is_aligned(args.grad_out, args, s) && is_aligned(args.grad_gate, args, s);
  const int64_t position = int64_t{args.heads} * s.head_dim, row = position * args.queries;
  args.grad_ungated = {
      nullptr, row * args.rows * args.inners, row * args.rows, row, s.head_dim, position, 1};
  plan.reserve(args.grad_ungated.data, planes * args.queries * s.head_dim * size_of(s.dtype));
}

}  // namespace

double block_count(const Variant& variant, const Arguments& arguments) {
  const Args& args = arguments.as<Args>();
  const kernels::Config config = config_of(variant);
  const double batches = 1.0 * args.outers * args.inners;
  switch (variant.kernel) {
    case kPack:
      return 1.0 * args.packed_bias.query_blocks + args.packed_bias.key_blocks +
             args.packed_mask.query_blocks + args.packed_mask.key_blocks;
    case kBackwardPrepare:
      return batches * args.rows *
             ceil_div(round_up(args.queries, kStep) * args.heads, kHelperThreads);
    case kBackwardReduce:
      return PairArray{args.grad_bias_planes, ceil_div(args.queries, config.owned()),
                       config.owned(), args.keys}
          .blocks();
    case kBackwardBias:
      return batches * args.splits * args.heads * ceil_div(args.queries, config.block_owned()) *
             ceil_div(args.keys, config.block_streamed());
    default:
      const int owned = variant.kernel == kBackwardKey ? args.keys : args.queries;
      const uint32_t blocks = checked_blocks(batches * args.heads * config.row_blocks(args) *
                                             ceil_div(owned, config.block_owned()));
      return config.is_redo() ? std::min(blocks, kernels::kRedoBlocks) : blocks;
  }
}

void plan_call(const Target& target, const Problem& problem, Plan& plan) {
  const auto& t = problem.tensors;
  Args& args = plan.arguments.create<Args>();
  if (!lay_out(problem, plan, args)) return;
  const Fields s = fields_of(problem, args);
  plan.signature = s.signature();
  args.head_dim = s.head_dim;
  set_scale(args, problem.scalars[0], s.head_dim);
  add_launches(target, s, s.shared_bias && args.rows >= kManyRows, plan);

  const int owned = config_of(plan.launches[0]).owned();
  if (t[kBias]) plan_pairs(plan, args, args.bias, s.bias, s.bias, owned, args.packed_bias);
  args.heads_adjacent =
      int64_t{args.heads} * args.queries * args.keys * size_of(s.bias) <= kResidentBiasBytes ||
      !t[kBias] || !s.shared_bias;
  args.walked_rows = walked_rows(args);
  if (s.pair_mask) {
    plan_pairs(plan, args, args.mask, t[kMask].dtype, DType::kF32, owned, args.packed_mask);
  } else {
    plan_key_mask(plan, args, t[kMask].dtype);
  }
  if (s.backward) {
    plan_backward(plan, args, s);
    if (s.bias_gradient) plan_bias_gradient(plan, args, t[kGradBias].dtype, owned);
  }
  // The room is taken even if unused, so that the workspace's size depends on no address.
  const size_t end = plan.workspace_bytes + 1024;
  if (config_of(plan.variants().back()).is_redo()) plan.reserve(args.any_flag, 4);
  if (target.family == Family::kHopper && s.aligned && s.dtype != DType::kF32) {
    plan.workspace_bytes += -plan.workspace % kernels::kMapBytes;
    plan.reserve(args.tensor_maps, kernels::kMapCount * kernels::kMapBytes);
  }
  plan.workspace_bytes = end;
}

}  // namespace attnjit::templates::attention
