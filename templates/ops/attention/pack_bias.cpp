// A bias that is packed once, for any number of forward passes.
#include <fmt/ranges.h>

#include <algorithm>

#include "support/error.hpp"
#include "templates/ops/attention/attention.hpp"

namespace attnjit::templates::attention {
namespace {

enum PackingRole : uint8_t { kPlainBias, kPackedForm };
constexpr TensorSpec kPackingTensors[] = {
    {"bias", "... heads queries keys"},
    {"packed_bias", "... heads room", TensorSpec::kOutput | TensorSpec::kDense, "bias"}};
constexpr Field kPackingFields[] = {size_field("heads", offsetof(Fields, heads), kMaxHeads),
                                    length_field("queries", offsetof(Fields, queries), kMaxLength),
                                    length_field("keys", offsetof(Fields, keys), kMaxLength)};

PairArray array_of(const Target& target, const kernels::BatchShape& shape, int queries, int keys) {
  const int owned = target.family.arch.mma_m;
  return {shape, kernels::ceil_div(queries, owned), owned, keys};
}

void derive_room(const Target& target, const Signature& signature, Extents& extents) {
  const auto s = signature.as<Fields>();
  if (extents.batch() > kMaxPlanes / s.heads) {
    fail(ErrorCode::kUnsupported, "bias has {} x {} matrices, and the limit is {}", extents.batch(),
         s.heads, kMaxPlanes);
  }
  extents.set("room", packed_bias_room(target, extents.batch() * s.heads, s.queries, s.keys));
}

void plan_packing(const Target& target, const Problem& problem, Plan& plan) {
  const Tensor& bias = problem.tensors[kPlainBias];
  if (is_empty(bias)) return;
  const auto s = plan.signature.as<Fields>();
  const int leading = bias.rank - 3;
  Dimensions all;
  enter_strides(problem, kPlainBias, shape_of(bias), 0, all);
  for (int d = 0; d < leading; ++d) all[d].extent = bias.shape[d];
  std::array<Dimension, 3> groups;
  merge_dimensions(std::span(all).first(leading), groups, shape_of(bias), "bias");

  const auto extent = [&](int d) { return static_cast<int>(groups[d].extent); };
  const auto outer = [&](int d) { return groups[d].strides[kPlainBias]; };
  const auto inner = [&](int d) { return all[leading + d].strides[kPlainBias]; };
  const PairArray array =
      array_of(target, {extent(0), extent(1), extent(2), s.heads}, s.queries, s.keys);
  Args& args = plan.launch<Args>(make_variant(target, {}, kPack, false, false));
  args.queries = s.queries;
  args.keys = s.keys;
  plan.bind(args.bias, {bias.data, outer(0), outer(1), outer(2), inner(0), inner(1), inner(2)},
            kPlainBias);
  args.packed_bias = {.shape = array.shape,
                      .query_tiles = array.tiles,
                      .source_type = static_cast<int>(bias.dtype),
                      .query_blocks = array.blocks()};
  plan.bind(args.packed_bias.by_query, problem.tensors[kPackedForm]);
  // A grid's last row may have blocks to spare. They find that this mask has no matrix.
  args.packed_mask.shape = {0, 1, 1, 1};
}

}  // namespace

int64_t packed_bias_room(const Target& target, int64_t matrices, int queries, int keys) {
  constexpr int64_t kUnit = 8;  // elements, so that what follows is aligned too
  const PairArray one = array_of(target, {1, 1, 1, 1}, queries, keys);
  const int64_t units = one.overrun() / kUnit;
  return one.elements() + kernels::ceil_div(units, std::max<int64_t>(matrices, 1)) * kUnit;
}

Tensor unpacked_bias(const Target& target, const Problem& problem) {
  const Tensor& packed = problem.tensors[kPackedBias];
  const auto length_of = [&](int role) {
    const Tensor& tensor = problem.tensors[role];
    return tensor.rank < 2
               ? 0
               : static_cast<int>(std::min<int64_t>(tensor.shape[tensor.rank - 2], kMaxLength));
  };
  const int queries = length_of(kOut), keys = length_of(kK), last = packed.rank - 1;
  if (packed.rank < 2 || packed.rank == kMaxRank) {
    fail(ErrorCode::kInvalidArgument, "packed_bias has the shape {}, which pack_bias never gives",
         shape_of(packed));
  }
  int64_t matrices = 1;
  for (const int64_t extent : shape_of(packed).first(last)) matrices *= extent;
  const int64_t room = packed_bias_room(target, matrices, queries, keys);
  if (packed.shape[last] != room) {
    fail(ErrorCode::kInvalidArgument,
         "packed_bias has the shape {}, but for {} queries and {} keys pack_bias ends it in {}",
         shape_of(packed), queries, keys, room);
  }
  auto shape = packed.shape;
  shape[last] = queries;
  shape[last + 1] = keys;
  return dense_tensor(nullptr, packed.dtype, std::span(shape).first(last + 2));
}

constexpr Operation kPackBias = {.name = "pack_bias",
                                 .tensors = kPackingTensors,
                                 .fields = kPackingFields,
                                 .plan = plan_packing,
                                 .derive = derive_room};

}  // namespace attnjit::templates::attention
