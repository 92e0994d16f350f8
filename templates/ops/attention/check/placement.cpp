// How the tensors of a case lie in memory.
#include <algorithm>
#include <utility>

#include "templates/ops/attention/check/spec.hpp"

namespace attnjit::templates::attention {
namespace {

using Order = std::array<Axis, kAxes>;  // outermost first

constexpr Order kInOrder{kBatch, kSample, kRow, kHead, kPosition, kColumn};
constexpr Order kHeadsInside{kBatch, kSample, kRow, kPosition, kHead, kColumn};
constexpr Order kHeadsInnermost{kBatch, kSample, kRow, kPosition, kColumn, kHead};

bool is_pairwise(Role role) { return role == kBias || role == kMask || role == kGradBias; }
bool is_per_query(Role role) { return role == kLse || role == kStats; }

Order order_of(const Spec& c, Role role, Random& random) {
  if (role == kGradOut && c.transposed_gradient) {
    return {kBatch, kSample, kHead, kColumn, kRow, kPosition};
  }
  if (c.layout == Layout::kShuffled) {
    // Most tensors keep their columns innermost, which lets the aligned kernels take part.
    Order order = kInOrder;
    for (int i = random.chance(85) ? kPosition : kColumn; i > 0; --i) {
      std::swap(order[i], order[random.between(0, i)]);
    }
    return order;
  }
  if (c.layout == Layout::kContiguous || is_per_query(role)) return kInOrder;
  if (c.layout == Layout::kEndingNode) {
    if (is_pairwise(role)) return {kBatch, kSample, kColumn, kRow, kPosition, kHead};
    return {kBatch, kSample, kPosition, kRow, kHead, kColumn};
  }
  return is_pairwise(role) ? kHeadsInnermost : kHeadsInside;
}

Placement arrange(const Spec& c, Role role, DType dtype, const Index& shape) {
  Random random(c.seed * kRoles + role);
  Placement p{.dtype = dtype, .shape = shape};
  const bool shuffled = c.layout == Layout::kShuffled;
  const int64_t unit = c.seed % 2 == 0 ? 8 : 1;  // gaps of 8 elements keep a tensor aligned

  const Order order = order_of(c, role, random);
  int64_t stride = 1;
  for (int i = kAxes - 1; i >= 0; --i) {
    const Axis axis = order[i];
    p.strides[axis] = stride;
    stride *= std::max<int64_t>(shape[axis], 1);
    if (is_per_query(role)) continue;
    if (c.layout == Layout::kFused && axis == kHead && !is_pairwise(role)) stride *= 3;
    if (c.layout == Layout::kUnaligned && axis == kColumn) stride += 1 + stride % 2;
    if (shuffled && random.chance(25)) stride += unit * random.between(1, 3);
  }
  if (c.layout == Layout::kUnaligned) p.origin = 1;
  if (shuffled) p.origin = unit * random.between(0, 3);

  if (c.layout == Layout::kFarRows || c.layout == Layout::kFarKeys) {
    const Axis far = c.layout == Layout::kFarRows ? kRow : kPosition;
    if (shape[far] > 1 && !is_per_query(role)) {
      p.strides[far] = ((int64_t{1} << 31) / (shape[far] - 1) / 64 + 1) * 64;
    }
  }

  int64_t last = p.origin;
  for (int axis = 0; axis < kAxes; ++axis) {
    const int64_t span = p.strides[axis] * std::max<int64_t>(shape[axis] - 1, 0);
    last += span;
    if (shuffled && role < kOut && random.chance(4)) {
      p.origin += span;
      p.strides[axis] = -p.strides[axis];
    }
  }
  p.extent = last + 1;
  return p;
}

Index spread_shape(const Spec& c, const Spread& s) {
  return {s.batch ? c.batch : 1, s.sample ? c.samples : 1, s.row ? c.rows : 1,
          s.head ? c.heads : 1,  s.query ? c.queries : 1,  c.keys};
}

}  // namespace

std::vector<Placement> place(const Spec& c) {
  std::vector<Placement> all(kRoles);
  const auto add = [&](Role role, DType dtype, const Index& shape) {
    if (dtype != DType::kNone) all[role] = arrange(c, role, dtype, shape);
  };
  const auto shape = [&](int positions, int columns) {
    return Index{c.batch, c.samples, c.rows, c.heads, positions, columns};
  };
  for (const Role role : {kQ, kOut}) add(role, c.dtype, shape(c.queries, c.dim));
  Index key_shape = shape(c.keys, c.dim);
  if (c.shared_keys) key_shape[kRow] = key_shape[kHead] = 1;
  for (const Role role : {kK, kV}) add(role, c.dtype, key_shape);
  add(kBias, c.bias, spread_shape(c, c.bias_spread));
  add(kMask, c.mask, spread_shape(c, c.mask_spread));
  if (c.gate) add(kGate, c.dtype, shape(c.queries, c.dim));
  if (c.lse) add(kLse, DType::kF32, shape(c.queries, 1));
  if (c.backward) {
    add(kStats, DType::kF32, shape(c.queries, 2));
    for (const Role role : {kGradOut, kGradQ}) add(role, c.dtype, shape(c.queries, c.dim));
    for (const Role role : {kGradK, kGradV}) add(role, c.dtype, shape(c.keys, c.dim));
    if (c.bias_gradient) add(kGradBias, c.bias, spread_shape(c, c.bias_spread));
    if (c.gate) add(kGradGate, c.dtype, shape(c.queries, c.dim));
  }
  if (c.expand_bias) {
    for (int axis = 0; axis < kColumn; ++axis) {
      if (all[kBias].shape[axis] == 1) all[kBias].strides[axis] = 0;
    }
    all[kBias].shape = shape(c.queries, c.keys);
  }
  for (int role = 0; role < kRoles; ++role) {
    Placement& p = all[role];
    p.written_in = role < kOut ? -1 : role >= kGradQ;
    p.passes = role == kLse ? 0b01 : role == kGradOut || role >= kGradQ ? 0b10 : 0b11;
    p.whole = is_pairwise(static_cast<Role>(role));
    for (int axis = 0; axis < kHead && p.shape[axis] == 1; ++axis) p.axes ^= 1 << axis;
  }
  all[kLse].axes ^= 1 << kColumn;
  return all;
}

}  // namespace attnjit::templates::attention
