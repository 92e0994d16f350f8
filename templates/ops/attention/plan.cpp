// What a call passes to its kernels, and its workspace.
#include <algorithm>
#include <cmath>
#include <limits>
#include <numbers>

#include "support/error.hpp"
#include "templates/ops/attention/attention.hpp"

namespace attnjit::templates::attention {
namespace {

using kernels::BatchShape;
using kernels::ceil_div;
using kernels::kHelperThreads;
using kernels::round_up;
using kernels::View;

// A packed bias up to this size stays in the last-level cache while all its heads are in use.
constexpr int64_t kResidentBiasBytes = 12 << 20, kResidentStagedBytes = 20 << 20;

// The partial sums of the bias gradient may take this much, or three quarters of the size of q.
constexpr int64_t kPartialBytes = 64 << 20;

// A persistent block of the forward pass takes this many sets of rows. The last rows get blocks of
// one set, until there are twice as many as a GPU runs at once: they fill the gaps at the end.
constexpr int kIterations = 4, kSingleRowBlocks = 768;

static_assert(kWorkspacePeriod % kernels::kMapBytes == 0);

constexpr double kSmallestScale = 1e-12, kLargestScale = 1e12;

int64_t count(const BatchShape& p) { return int64_t{p.outers} * p.inners * p.rows * p.heads; }

// The matrices in which a tensor really differs.
BatchShape distinct_matrices(const Args& args, const View& view) {
  return {view.outer != 0 ? args.outers : 1, view.inner != 0 ? args.inners : 1,
          view.row != 0 ? args.rows : 1, view.head != 0 ? args.heads : 1};
}

// Whether the kernels may move the tensor 16 bytes at a time. An absent one is aligned.
bool is_aligned(const View& view, const Args& args, const Fields& signature) {
  if (view.data == nullptr) return true;
  const int size = size_of(signature.dtype);
  const int64_t steps = (view.outer | view.inner | view.row | view.head | view.position) * size;
  // Offsets between matrices must fit a tensor map's coordinate.
  const double last_matrix = 1.0 * view.outer * (args.outers - 1) +
                             1.0 * view.inner * (args.inners - 1) +
                             1.0 * view.row * (args.rows - 1) + 1.0 * view.head * (args.heads - 1);
  return signature.can_be_aligned() && view.column == 1 && steps >= 0 &&
         ((reinterpret_cast<uintptr_t>(view.data) | steps) & 15) == 0 &&
         view.position * size <= std::numeric_limits<uint32_t>::max() &&
         last_matrix * size / kernels::kMapUnitBytes < std::numeric_limits<int32_t>::max();
}

Fields fields_of(const Problem& problem, const Args& args) {
  const auto& t = problem.tensors;
  Fields s{.heads = args.heads,
           .head_dim = args.head_dim,
           .queries = args.queries,
           .keys = args.keys,
           .dtype = t[kQ].dtype,
           .bias = t[kBias].dtype,
           .precision = t[kQ].dtype == DType::kF32 ? problem.precision : Precision::kFull,
           .shared_bias = args.bias.row == 0 && args.rows > 1,
           .pair_mask = args.mask.position != 0,
           .backward = static_cast<bool>(t[kGradOut]),
           .bias_gradient = static_cast<bool>(t[kGradBias])};
  s.stats = s.precision == Precision::kTF32 && t[kStats] && !s.backward;
  validate(s.signature());
  for (const View* view : {&args.q, &args.k, &args.v, &args.out, &args.gate, &args.grad_q,
                           &args.grad_k, &args.grad_v}) {
    s.aligned &= is_aligned(*view, args, s);
  }
  return s;
}

void set_scale(Args& args, double scale, bool converts) {
  if (scale == 0) scale = 1 / std::sqrt(args.head_dim);
  if (!(std::abs(scale) >= kSmallestScale && std::abs(scale) <= kLargestScale)) {
    fail(std::isfinite(scale) ? ErrorCode::kUnsupported : ErrorCode::kInvalidArgument,
         "the scale is {}, but its magnitude must be from {} to {}", scale, kSmallestScale,
         kLargestScale);
  }
  args.scale = static_cast<float>(scale);
  // Converted, q takes in the scale, and this unit puts usual queries amid the range of float16.
  const double unit = converts ? std::numbers::ln2 / 256 : std::abs(scale);
  args.to_units = static_cast<float>(1 / unit);
  args.to_base_2 = static_cast<float>(unit * std::numbers::log2e);
  args.query_factor = static_cast<float>(scale / unit);
}

// A dense tensor like q, with its heads inside its positions.
void plan_copy(Plan& plan, const Args& args, View& view, int positions, int element_bytes) {
  const int64_t position = int64_t{args.heads} * args.head_dim, row = position * positions;
  view = {nullptr, row * args.rows * args.inners, row * args.rows, row, args.head_dim, position, 1};
  plan.reserve(view.data, view.outer * args.outers * element_bytes);
}

// `held` is the copy, if the caller has made it. Otherwise the pack kernel writes the workspace.
void plan_pairs(Plan& plan, const Args& args, const View& view, DType source, DType type, int owned,
                Packed& packed, const Tensor& held = {}) {
  packed = {.shape = distinct_matrices(args, view),
            .query_tiles = view.position != 0 ? ceil_div(args.queries, owned) : 1,
            .source_type = static_cast<int>(source)};
  if (held) return plan.bind(packed.by_query, held);
  const PairArray by_query{packed.shape, packed.query_tiles, owned, args.keys};
  packed.query_blocks = by_query.blocks();
  plan.reserve(packed.by_query, (by_query.elements() + by_query.overrun()) * size_of(type));
  if (plan.signature.as<Fields>().backward) {
    const PairArray by_key{packed.shape, ceil_div(args.keys, owned), owned, args.queries};
    packed.key_blocks = by_key.blocks();
    plan.reserve(packed.by_key, (by_key.elements() + by_key.overrun()) * size_of(type));
  }
}

// A call with no mask has one too: it is what keeps the padding out of the softmax.
void plan_key_mask(Plan& plan, Args& args, DType source) {
  const BatchShape shape = distinct_matrices(args, args.mask);
  const int padded = round_up(args.keys, kStep);
  args.packed_mask = {.shape = shape,
                      .source_type = static_cast<int>(source),
                      .query_blocks = checked_blocks(
                          static_cast<double>(count(shape) * ceil_div(padded, kHelperThreads)))};
  plan.reserve(args.packed_mask.by_query, count(shape) * padded * 4);
}

// The copies of the bias and the mask that staging.hpp writes. They are larger than the usual ones,
// so a call whose tensors turn out to be unaligned takes them too, and uses the room for those.
void plan_staging(Plan& plan, Args& args, const Problem& problem, const kernels::Arch& arch,
                  bool aligned) {
  const int waves = kHelperThreads / arch.wave_size;
  const int tiles = round_up(ceil_div(args.queries, arch.mma_m), arch.warpgroup_waves);
  const PairArray bias{distinct_matrices(args, args.bias), tiles, arch.mma_m, args.keys};
  const BatchShape masks = distinct_matrices(args, args.mask);
  const Plan::Scratch scratch(plan);
  const Tensor bias_copy = plan.take(DType::kF32, {bias.elements() + bias.overrun()}),
               mask_copy = plan.take(DType::kF32, {count(masks), round_up(args.keys, kStep)}),
               flags = plan.take(DType::kU8, {bias.blocks(), waves}),
               spans = plan.take(DType::kU8, {count(masks), int64_t{sizeof(KeySpan)}}),
               counter = plan.take(DType::kU8, {4});
  if (!aligned) return;
  args.packed_bias = {.shape = bias.shape,
                      .query_tiles = tiles,
                      .source_type = static_cast<int>(problem.tensors[kBias].dtype),
                      .query_blocks = bias.blocks()};
  args.packed_mask = {
      .shape = masks,
      .source_type = static_cast<int>(problem.tensors[kMask].dtype),
      .query_blocks = static_cast<uint32_t>(ceil_div<int64_t>(count(masks), waves))};
  plan.bind(args.packed_bias.by_query, bias_copy);
  plan.bind(args.packed_mask.by_query, mask_copy);
  plan.bind(args.outstanding_bias, flags);
  plan.bind(args.key_spans, spans);
  plan.bind(args.tasks_taken, counter);
}

void plan_terms(Plan& plan, Args& args, const Problem& problem, int owned) {
  const auto& t = problem.tensors;
  const DType bias = t[kBias].dtype;
  if (t[kBias])
    plan_pairs(plan, args, args.bias, bias, bias, owned, args.packed_bias, t[kPackedBias]);
  if (plan.signature.as<Fields>().pair_mask) {
    plan_pairs(plan, args, args.mask, t[kMask].dtype, DType::kF32, owned, args.packed_mask);
  } else {
    plan_key_mask(plan, args, t[kMask].dtype);
  }
}

// Splits the rows so that the blocks end soonest. That follows from the target and the problem
// alone, so that no tile changes the order of the sum.
void plan_bias_gradient(Plan& plan, Args& args, const Variant& summing, int own_rows, DType dtype) {
  const Config config = config_of(summing);
  args.grad_bias_type = static_cast<int>(dtype);
  args.grad_bias_shape = distinct_matrices(args, args.grad_bias);
  const int owned = config.arch.mma_m, sets = ceil_div(args.rows, config.rows);
  const PairArray split{
      {args.outers, args.inners, 1, args.heads}, ceil_div(args.queries, owned), owned, args.keys};
  args.splits = sets;
  if (args.grad_bias.row == 0 && args.bias.row == 0) {
    const int64_t blocks = count(split.shape) * ceil_div(args.queries, config.block_owned());
    const int64_t at_once = int64_t{summing.target->compute_units} * config.blocks;
    const double room = std::max<double>(
        kPartialBytes, 1.5 * static_cast<double>(count(args)) * args.queries * args.head_dim);
    const auto most =
        static_cast<int>(std::clamp<double>(room / 4 / static_cast<double>(split.elements()), 1,
                                            static_cast<double>(std::min<int64_t>(sets, at_once))));
    int64_t shortest = std::numeric_limits<int64_t>::max();
    for (int splits = 1; splits <= most; ++splits) {
      const int64_t time = ceil_div(blocks * splits, at_once) * ceil_div(sets, splits);
      if (time < shortest) args.splits = splits;
      shortest = std::min(shortest, time);
    }
  }
  plan.reserve(args.bias_partials, split.elements() * args.splits * 4);
  const int own_sets = ceil_div(args.rows, own_rows);
  args.iterations = ceil_div(own_sets, args.splits);
  args.splits = ceil_div(own_sets, args.iterations);
}

void plan_backward(Plan& plan, Args& args, const Fields& s) {
  plan.reserve(args.query_stats, count(args) * kStatCount * round_up(args.queries, kStep) * 4);
  args.gradients_aligned =
      s.aligned && is_aligned(args.grad_out, args, s) && is_aligned(args.grad_gate, args, s);
  plan_copy(plan, args, args.grad_ungated, args.queries, size_of(s.dtype));
}

void plan_tensors(const Target& target, const Problem& problem, Plan& plan) {
  const auto& t = problem.tensors;
  Args& args = plan.arguments.create<Args>();
  if (!lay_out(problem, plan, args)) return;
  const Fields s = fields_of(problem, args);
  plan.signature = s.signature();
  Fields if_aligned = s;
  if_aligned.aligned = s.can_be_aligned();
  // A staged pass needs a copy of its own of the bias, with a line for each query.
  const bool resists_staging = t[kPackedBias] || (args.bias.position == 0 && args.queries > 1);
  const bool many_rows = s.shared_bias && args.rows >= kManyRows && args.grad_bias.row == 0 &&
                         !(resists_staging && can_be_staged(target, if_aligned));
  const size_t first = plan.variants().size();
  for (const int kernel : kernels_of(s)) plan.add(make_variant(target, s, kernel, many_rows, true));
  const std::span<const Variant> launches = plan.variants().subspan(first);
  set_scale(args, problem.scalars[kScale], config_of(launches[0]).converts());

  const bool staged = many_rows && can_be_staged(target, s);
  const int64_t bias_bytes =
      int64_t{args.heads} * args.queries * args.keys * (staged ? 4 : size_of(s.bias));
  args.heads_adjacent = bias_bytes <= (staged ? kResidentStagedBytes : kResidentBiasBytes) ||
                        !t[kBias] || !s.shared_bias;
  args.compute_units = problem.compute_units != 0 ? problem.compute_units : target.compute_units;
  args.chiplets = chiplets_of(target, problem.compute_units);
  // A persistent block reads one bias for all its rows.
  const int single_rows = ceil_div(kSingleRowBlocks, args.heads * ceil_div(args.queries, 128));
  args.persistent_rows = args.bias.row != 0 ? 0 : std::max(args.rows - single_rows, 0);
  args.iterations = kIterations;
  if (s.backward) plan_backward(plan, args, s);
  // What follows is taken even if unused, so that the workspace's size depends on no address.
  if (s.bias_gradient) {
    const Variant summing = make_variant(target, if_aligned, kBackwardQuery, many_rows, false);
    plan_bias_gradient(plan, args, summing, launches[2].tile.as<Tiling>().rows, t[kGradBias].dtype);
  }
  if (converts(target, if_aligned)) {
    plan_copy(plan, args, args.converted_k, args.keys, 2);
    plan_copy(plan, args, args.converted_v, args.keys, 2);
    plan.reserve(args.column_scales, count(args) * 2 * s.head_dim * 4);
  }
  const Tensor maps = plan.take(DType::kU8, {int64_t{kMapCount} * kernels::kMapBytes});
  if (config_of(launches[s.backward ? 2 : 1]).stage().uses_tensor_maps())
    plan.bind(args.tensor_maps, maps);
  if (many_rows && can_be_staged(target, if_aligned))
    plan_staging(plan, args, problem, target.family.arch, s.aligned);
  if (!staged) plan_terms(plan, args, problem, target.family.arch.mma_m);
}

}  // namespace

int64_t PairArray::elements() const {
  return count(shape) * tiles * owned * round_up(streamed, kStep);
}

uint32_t PairArray::blocks() const {
  // A thread has half of the 32 elements that one owned position has in a step.
  const int64_t tile_threads = int64_t{owned} * ceil_div(streamed, kStep) * 2 * shape.heads;
  return checked_blocks(1.0 * shape.outers * shape.inners * shape.rows * tiles *
                        static_cast<double>(ceil_div<int64_t>(tile_threads, kHelperThreads)));
}

double block_count(const Variant& variant, Parameter parameter) {
  const Args& args = parameter.as<Args>();
  const Config config = config_of(variant);
  const double batches = 1.0 * args.outers * args.inners;
  switch (variant.kernel) {
    case kPack:
      return 1.0 * args.packed_bias.query_blocks + args.packed_bias.key_blocks +
             args.packed_mask.query_blocks + args.packed_mask.key_blocks +
             (config.converts() ? 2 * batches * args.rows * args.heads : 0);
    case kBackwardPrepare:
      return batches * args.rows *
             ceil_div(round_up(args.queries, kStep) * args.heads, kHelperThreads);
    case kBackwardReduce:
      return PairArray{args.grad_bias_shape, ceil_div(args.queries, config.arch.mma_m),
                       config.arch.mma_m, args.keys}
          .blocks();
    default:
      if (config.staged) {
        const double tasks = batches * args.heads * ceil_div(args.rows, config.block_rows()) *
                             ceil_div(args.queries, config.block_owned());
        return std::min<double>(checked_blocks(tasks), args.compute_units);
      }
      const int owned = variant.kernel == kBackwardKey ? args.keys : args.queries;
      const BlockOrder order =
          config.block_order(args, ceil_div(owned, config.block_owned()), args.heads);
      return batches * args.heads * config.row_blocks(args) * order.band * order.bands;
  }
}

void plan_call(const Target& target, const Problem& problem, Plan& plan) {
  if (!problem.tensors[kPackedBias]) return plan_tensors(target, problem, plan);
  Problem with_bias = problem;
  with_bias.tensors[kBias] = unpacked_bias(target, problem);
  plan_tensors(target, with_bias, plan);
}

void repeat_forward(Plan& plan, size_t launch, const Tensor& packed_bias) {
  if (config_of(plan.variants()[launch]).converts())
    fail(ErrorCode::kInternal, "a forward pass on copies of k and v cannot be repeated");
  plan.bind(plan.repeat<Args>(launch).packed_bias.by_query, packed_bias);
}

}  // namespace attnjit::templates::attention
