#include "selftest/tensors.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>
#include <set>

#include "selftest/numbers.hpp"

namespace attnjit::selftest {
namespace {

constexpr float kInfinity = std::numeric_limits<float>::infinity();

// Rows outside the sample get an output gradient this small, so that the sample alone decides the
// bias gradient, while the arithmetic still runs on random bits.
constexpr float kNegligible = 0x1p-40F;

Index row_index(const Index& shape, int64_t row) {
  return {row / shape[kRow] / shape[kSample], row / shape[kRow] % shape[kSample],
          row % shape[kRow]};
}

std::vector<Index> all_rows_of(const Index& shape) {
  std::vector<Index> rows;
  for (int64_t row = 0; row < shape[kBatch] * shape[kSample] * shape[kRow]; ++row) {
    rows.push_back(row_index(shape, row));
  }
  return rows;
}

std::vector<Index> known_rows(const Case& c) {
  const Index shape{c.batch, c.samples, c.rows};
  if (!c.sampled) return all_rows_of(shape);
  const int64_t last = c.all_rows() - 1;
  std::vector<Index> rows;
  for (const int64_t row : std::set<int64_t>{0, last / 3, last - last / 5, last}) {
    rows.push_back(row_index(shape, row));
  }
  return rows;
}

// A number that differs between neighbouring rows, heads and queries.
int64_t turn_of(const Index& i) {
  return i[kBatch] + i[kSample] + i[kRow] + 2 * i[kHead] + i[kPosition];
}

// How far the scores of a query are moved. exp(69) and exp(-48) are at the edges of the range that
// the kernel without a running maximum accepts. The second half of every 128 queries stays in
// place, so that blocks with and without such queries lie side by side.
float shift_of(const Index& index) {
  constexpr float kShifts[] = {0, 1000, 0, -1000, 0, 0, 88, -104, 0, 64, 68, 0, -48, -52, 0, 30, 0};
  return index[kPosition] % 128 < 64 ? kShifts[turn_of(index) % std::size(kShifts)] : 0;
}

void shape_logits(const Case& c, Role role, const Index& index, std::span<float> line) {
  const bool chosen = turn_of(index) % 3 == 1;
  const auto inverse_scale = static_cast<float>(1 / c.effective_scale());
  if (c.logits == Logits::kShiftedByQuery) {
    if (role == kQ) line.front() = shift_of(index) * inverse_scale;
    if (role == kK) line.front() = 1;
  } else if (c.logits == Logits::kRising) {
    if (role == kQ) line.front() = chosen ? 150 * inverse_scale : 0;
    if (role == kK)
      line.front() = static_cast<float>(index[kPosition]) / static_cast<float>(c.keys);
  } else if (c.logits == Logits::kWide && role == kQ && chosen) {
    for (float& value : line) value *= 40;
  } else if (c.logits == Logits::kShiftedByBias && role == kBias && shift_of(index) != 0) {
    std::ranges::fill(line, shift_of(index));
  } else if (c.logits == Logits::kBiasHoles && role == kBias && chosen) {
    const float depths[] = {-kInfinity, -kInfinity, -2e4F, lowest(c.bias)};
    const int64_t kind = turn_of(index) % 4;
    std::fill_n(line.begin(), kind == 0 ? line.size() : line.size() * 9 / 10, depths[kind]);
  }
}

void draw_mask(const Case& c, const Index& index, Random& random, std::span<float> line) {
  const int64_t turn = turn_of(index);
  for (int key = 0; key < c.keys; ++key) {
    const bool mixed[] = {key + 1 < c.keys && random.chance(30), key >= c.keys - c.keys / 5, false,
                          key < c.keys * 3 / 4};
    bool off = mixed[c.masking == Masking::kScattered ? 0 : turn % 4];
    if (c.masking == Masking::kFullRows && turn % 3 == 1) off = true;
    if (c.masking == Masking::kPadding) off = key >= c.keys - std::min(20, c.keys / 4);
    if (c.mask == DType::kBool) {
      line[key] = off ? 0 : 1;
    } else if (c.masking == Masking::kSoft) {
      line[key] = random.normal();
    } else {
      line[key] = off ? c.mask_value : -0.0F;  // inf * (mask - 1) is +0 or -0, by the sign of inf
      if (!off && turn % 2 == 0) line[key] = 0;
    }
  }
}

}  // namespace

Tensors::Tensors(Executor& executor, const Case& c, size_t guard)
    : case_(c), placements_(place(c)), rows_(known_rows(c)) {
  for (int i = 0; i < kRoles; ++i) {
    const auto role = static_cast<Role>(i);
    if (!placements_[role]) continue;
    Operand& operand = operands_[role].emplace(executor, placements_[role], role >= kOut, guard);
    if (role < kOut) {
      fill(role);
    } else {
      for (const Index& line : lines(role)) operand.touch_line(line);
      if (placements_[role].elements() == 0) operand.touch_line({});
    }
  }
  plant_nan();
  for (int role = 0; role < kOut; ++role) {
    if (operands_[role]) operands_[role]->upload();
  }
}

std::vector<Index> Tensors::lines(Role role) const {
  const Index& shape = placements_[role].shape;
  const bool whole = role == kBias || role == kMask || role == kGradBias;
  std::vector<Index> result;
  for (Index index : whole ? all_rows_of(shape) : rows_) {
    for (index[kHead] = 0; index[kHead] < shape[kHead]; ++index[kHead]) {
      for (index[kPosition] = 0; index[kPosition] < shape[kPosition]; ++index[kPosition]) {
        result.push_back(index);
      }
    }
  }
  return result;
}

void Tensors::fill(Role role) {
  Operand& operand = *operands_[role];
  Random random(case_.seed << 8 | role);
  const float size = role == kGradOut ? case_.gradient_size : 1;
  if (case_.sampled && role != kBias && role != kMask) {
    operand.fill_with_noise(random.bits(), role == kGradOut ? size * kNegligible : size);
  }
  std::vector<float> line(placements_[role].shape[kColumn]);
  for (const Index& index : lines(role)) {
    if (role == kMask) {
      draw_mask(case_, index, random, line);
    } else {
      for (float& value : line) value = size * random.normal();
      shape_logits(case_, role, index, line);
    }
    operand.write_line(index, line);
  }
}

void Tensors::plant_nan() {
  if (case_.nan == Nan::kNone) return;
  constexpr Role kTargets[] = {kRoles, kQ, kK, kV, kBias, kMask, kGate, kGradOut};
  const Role role = kTargets[static_cast<int>(case_.nan)];
  // In the first row, whose last key is never masked.
  const Index& shape = placements_[role].shape;
  const Index index{0, 0, 0, shape[kHead] - 1, shape[kPosition] - 1, shape[kColumn] - 1};
  // With all bits of its payload set, careless rounding turns it into zero.
  operands_[role]->write(index, std::bit_cast<float>(0x7fffffff));
}

templates::Problem Tensors::problem(Pass pass) const {
  std::array<std::byte*, kRoles> bases{};
  for (int role = 0; role < kRoles; ++role) {
    if (operands_[role]) bases[role] = operands_[role]->allocation().data();
  }
  return make_problem(case_, pass, placements_, bases);
}

}  // namespace attnjit::selftest
