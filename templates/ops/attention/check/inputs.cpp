// The numbers in the inputs of a case.
#include <algorithm>
#include <bit>
#include <cmath>

#include "templates/ops/attention/check/spec.hpp"

namespace attnjit::templates::attention {
namespace {

// Rows outside the sample get an output gradient this small, so that the sample alone decides the
// bias gradient, while the arithmetic still runs on random bits.
constexpr float kNegligible = 0x1p-40F;

// A number that differs between neighbouring rows, heads and queries.
int64_t variety_of(const Index& i) {
  return i[kBatch] + i[kSample] + i[kRow] + 2 * i[kHead] + i[kPosition];
}

// How far the scores of a query are moved. The second half of every 128 queries stays in place, so
// that tiles with and without such queries lie side by side.
float shift_of(const Index& index) {
  constexpr float kShifts[] = {0, 1000, 0, -1000, 0, 0, 88, -104, 0, 64, 68, 0, -48, -52, 0, 30, 0};
  return index[kPosition] % 128 < 64 ? kShifts[variety_of(index) % std::size(kShifts)] : 0;
}

void shape_logits(const Spec& c, Role role, const Index& index, std::span<float> line) {
  const bool chosen = variety_of(index) % 3 == 1;
  const auto inverse_scale = static_cast<float>(1 / c.effective_scale());
  if (c.logits == Logits::kShiftedByQuery) {
    if (role == kQ) line.front() = shift_of(index) * inverse_scale;
    if (role == kK) line.front() = 1;
  } else if (c.logits == Logits::kShiftedExactly) {
    for (float& value : line) value = std::round(4 * value) / 4;
    if (role == kQ) line.front() = (chosen ? 1000 : -10000) * inverse_scale;
    if (role == kK) line.front() = 4;
  } else if (c.logits == Logits::kRising) {
    if (role == kQ) line.front() = chosen ? 150 * inverse_scale : 0;
    if (role == kK)
      line.front() = static_cast<float>(index[kPosition]) / static_cast<float>(c.keys);
  } else if (c.logits == Logits::kScaledColumns && role <= kV) {
    const float exponent = role == kQ ? 5 : role == kK ? -5 : 10;
    for (size_t i = 0; i < line.size(); ++i) {
      line[i] *= std::pow(10.0F, exponent * (static_cast<float>(i % 7) - 3));
    }
  } else if (c.logits == Logits::kOutlier) {
    if (role == kQ) line.front() = -0.5F - std::abs(line.front());
    if (role == kK && index[kPosition] == c.keys - 1) line.front() = 1e7F;
  } else if (c.logits == Logits::kWide && role == kQ && chosen) {
    for (float& value : line) value *= 40;
  } else if (c.logits == Logits::kShiftedByBias && role == kBias && shift_of(index) != 0) {
    std::ranges::fill(line, shift_of(index));
  } else if (c.logits == Logits::kBiasHoles && role == kBias && chosen) {
    const float depths[] = {-INFINITY, -INFINITY, -2e4F, lowest(c.bias)};
    const int64_t kind = variety_of(index) % 4;
    std::fill_n(line.begin(), kind == 0 ? line.size() : line.size() * 9 / 10, depths[kind]);
  } else if (c.logits == Logits::kBiasGap && role == kBias && chosen) {
    std::ranges::fill(line.subspan(line.size() / 2, line.size() / 10), -INFINITY);
  }
}

void draw_mask(const Spec& c, const Index& index, Random& random, std::span<float> line) {
  const int64_t variety = variety_of(index);
  for (int key = 0; key < c.keys; ++key) {
    const bool mixed[] = {key + 1 < c.keys && random.chance(30), key >= c.keys - c.keys / 5, false,
                          key < c.keys * 3 / 4};
    bool off = mixed[c.masking == Masking::kScattered ? 0 : variety % 4];
    if (c.masking == Masking::kFullRows && variety % 3 == 1) off = true;
    if (c.masking == Masking::kPadding) off = key >= c.keys - std::min(20, c.keys / 4);
    if (c.masking == Masking::kPaddedTokens)
      off = key >= c.keys * 3 / 5 || index[kRow] >= c.rows * 3 / 5;
    if (c.mask == DType::kBool) {
      line[key] = off ? 0 : 1;
    } else if (c.masking == Masking::kTerraced) {
      line[key] = key < c.keys / 3 ? c.mask_value : 10 * c.mask_value;
    } else if (c.masking == Masking::kSoft) {
      line[key] = random.normal();
    } else {
      line[key] = off ? c.mask_value : -0.0F;  // inf * (mask - 1) is +0 or -0, by the sign of inf
      if (!off && variety % 2 == 0) line[key] = 0;
    }
  }
}

void fill(const Spec& c, Role role, Tensors& tensors) {
  Operand& operand = tensors[role];
  Random random(c.seed << 8 | role);
  const float size = role == kGradOut ? c.gradient_size : 1;
  if (c.sampled && role != kBias && role != kMask) {
    operand.fill_with_noise(random.bits(), role == kGradOut ? size * kNegligible : size);
  }
  std::vector<float> line(operand.placement().shape[kColumn]);
  for (const Index& index : tensors.lines(role)) {
    if (role == kMask) {
      draw_mask(c, index, random, line);
    } else {
      for (float& value : line) value = size * random.normal();
      shape_logits(c, role, index, line);
    }
    operand.write_line(index, line);
  }
}

}  // namespace

void fill_inputs(const Spec& c, Tensors& tensors) {
  for (int role = 0; role < kOut; ++role) {
    if (tensors.has(role)) fill(c, static_cast<Role>(role), tensors);
  }
  if (c.nan == kRoles) return;
  // In the first row, whose last key is never masked. Other rows share the bias, and may skip the
  // steps that they mask, but not the first.
  const Index& shape = tensors[c.nan].placement().shape;
  const int64_t column = c.nan == kBias ? kStep - 1 : shape[kColumn] - 1;
  const Index index{0, 0, 0, shape[kHead] - 1, shape[kPosition] - 1, column};
  // With all bits of its payload set, careless rounding turns it into zero.
  tensors[c.nan].write_line(index, std::array{std::bit_cast<float>(0x7fffffff)});
}

}  // namespace attnjit::templates::attention
