#include "templates/check/tensors.hpp"

#include <set>

namespace attnjit::harness {
namespace {

std::vector<Index> rows_of(const Index& shape, bool sampled) {
  const int64_t last = shape[kBatch] * shape[kSample] * shape[kRow] - 1;
  const std::set<int64_t> sample = {0, last / 3, last - last / 5, last};
  std::vector<Index> rows;
  for (int64_t row = 0; row <= last; ++row) {
    if (sampled && !sample.contains(row)) continue;
    rows.push_back({row / shape[kRow] / shape[kSample], row / shape[kRow] % shape[kSample],
                    row % shape[kRow]});
  }
  return rows;
}

}  // namespace

Tensors::Tensors(Executor& executor, const Case& c, size_t guard)
    : case_(c), rows_(rows_of(c.tensors.front().shape, c.sampled)) {
  for (int role = 0; role < std::ssize(c.tensors); ++role) {
    const Placement& placement = c.tensors[role];
    if (!placement) continue;
    operands_[role] = std::make_unique<Operand>(executor, placement, guard);
    Operand& operand = *operands_[role];
    if (placement.written_in < 0) continue;
    for (const Index& line : lines(role)) operand.touch_line(line);
    if (placement.elements() == 0) operand.touch_line({});
  }
  c.fill(*this);
  for (auto& operand : operands_) {
    if (operand && operand->placement().written_in < 0) operand->upload();
  }
}

std::vector<Index> Tensors::lines(int role) const {
  const Index& shape = case_.tensors[role].shape;
  std::vector<Index> result;
  for (Index index : case_.tensors[role].whole ? rows_of(shape, /*sampled=*/false) : rows_) {
    for (index[kHead] = 0; index[kHead] < shape[kHead]; ++index[kHead]) {
      for (index[kPosition] = 0; index[kPosition] < shape[kPosition]; ++index[kPosition]) {
        result.push_back(index);
      }
    }
  }
  return result;
}

}  // namespace attnjit::harness
