#pragma once

#include <memory>
#include <vector>

#include "templates/check/case.hpp"
#include "templates/check/operand.hpp"

namespace attnjit::harness {

// The tensors of a case on an executor, with seeded inputs in place.
class Tensors {
 public:
  Tensors(Executor& executor, const Case& c, size_t guard);

  const Case& test_case() const { return case_; }
  bool has(int role) const { return operands_[role] != nullptr; }
  Operand& operator[](int role) { return *operands_[role]; }
  const Operand& operator[](int role) const { return *operands_[role]; }

  // The rows that the host knows: all, or a sample. Only batch, sample and row are set.
  const std::vector<Index>& rows() const { return rows_; }

  // The lines of a tensor that the host knows, ordered by row, head and position.
  std::vector<Index> lines(int role) const;

 private:
  Case case_;
  std::vector<Index> rows_;
  std::array<std::unique_ptr<Operand>, templates::kMaxTensors> operands_;
};

}  // namespace attnjit::harness
