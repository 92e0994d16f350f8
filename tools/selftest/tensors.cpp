#include "selftest/tensors.hpp"

#include <set>

namespace attnjit::selftest {
namespace {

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
  const Index& shape = c.tensors.front().shape;
  if (!c.sampled) return all_rows_of(shape);
  const int64_t last = shape[kBatch] * shape[kSample] * shape[kRow] - 1;
  std::vector<Index> rows;
  for (const int64_t row : std::set<int64_t>{0, last / 3, last - last / 5, last}) {
    rows.push_back(row_index(shape, row));
  }
  return rows;
}

}  // namespace

Tensors::Tensors(Executor& executor, const Case& c, size_t guard) : case_(c), rows_(known_rows(c)) {
  for (int role = 0; role < std::ssize(c.tensors); ++role) {
    const Placement& placement = c.tensors[role];
    if (!placement) continue;
    Operand& operand =
        operands_[role].emplace(executor, placement, placement.written_in >= 0, guard);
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
  for (Index index : case_.tensors[role].whole ? all_rows_of(shape) : rows_) {
    for (index[kHead] = 0; index[kHead] < shape[kHead]; ++index[kHead]) {
      for (index[kPosition] = 0; index[kPosition] < shape[kPosition]; ++index[kPosition]) {
        result.push_back(index);
      }
    }
  }
  return result;
}

templates::Problem Tensors::problem(int pass) const {
  return make_problem(case_, pass, [&](int role) { return (*this)[role].allocation().data(); });
}

templates::Problem make_problem(const Case& c, int pass,
                                const std::function<std::byte*(int)>& base) {
  templates::Problem problem = c.problem;
  for (int role = 0; role < std::ssize(c.tensors); ++role) {
    const Placement& p = c.tensors[role];
    if (p && (p.passes >> pass & 1) != 0) problem.tensors[role] = p.view(base(role));
  }
  return problem;
}

}  // namespace attnjit::selftest
