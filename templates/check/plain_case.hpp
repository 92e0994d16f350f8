#pragma once

#include <map>

#include "templates/check/tensors.hpp"

namespace attnjit::harness {

// Tensors by name, each with its elements in row-major order.
using NamedValues = std::map<std::string, Line, std::less<>>;

// A case that follows from the operation's schema: dense tensors of up to six dimensions, which the
// host knows whole. The outputs are those that the schema requires.
struct PlainCase {
  std::string name;
  std::string_view operation;
  std::map<std::string, std::vector<int64_t>> shapes;  // of the inputs
  std::map<std::string, DType> dtypes;  // where not the schema's, that of the first input, or fp32
  std::map<std::string, double> scalars;
  templates::Precision precision = templates::Precision::kFull;

  // Changes the inputs, which start as normal noise. May be empty.
  std::function<void(NamedValues&)> adjust;

  // The outputs in float64, from the inputs as their dtypes have rounded them. The problem has the
  // shapes, the extents and the scalars.
  std::function<NamedValues(const templates::Problem&, const NamedValues&)> reference;
  double bound = 0;  // on the relative L2 error of each
  double flops = 0;

  Case make() const;
};

}  // namespace attnjit::harness
