#pragma once

#include <optional>
#include <vector>

#include "selftest/operand.hpp"

namespace attnjit::selftest {

// The tensors of a case on an executor, with seeded inputs in place.
class Tensors {
 public:
  Tensors(Executor& executor, const Case& c, size_t guard);

  const Case& test_case() const { return case_; }
  bool has(Role role) const { return operands_[role].has_value(); }
  Operand& operator[](Role role) { return *operands_[role]; }
  const Operand& operator[](Role role) const { return *operands_[role]; }

  // The rows that the host knows: all, or a sample. Only batch, sample and row are set.
  const std::vector<Index>& rows() const { return rows_; }

  // The lines of a tensor that the host knows, ordered by row, head and position.
  std::vector<Index> lines(Role role) const;

  templates::Problem problem(Pass pass) const;

 private:
  void fill(Role role);
  void plant_nan();

  Case case_;
  Placements placements_;
  std::vector<Index> rows_;
  std::array<std::optional<Operand>, kRoles> operands_;
};

}  // namespace attnjit::selftest
