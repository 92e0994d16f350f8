#pragma once

#include "templates/kernels/args.hpp"
#include "templates/problem.hpp"

namespace attnjit::templates {

// Checks that the problem's tensors fit together, and writes their extents and views to `args`.
// The leading dimensions become three, of which the rows are those that share the bias.
// Returns false, with no views written, if the problem is empty.
bool lay_out(const Problem& problem, kernels::Args& args);

}  // namespace attnjit::templates
