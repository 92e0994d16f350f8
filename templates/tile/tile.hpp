// All of the tile library. docs/internals/kernels.md describes it, and tests/tile/kernels.hpp has a
// short example of each call.
#include <arch/products>

#include "templates/tile/product_tn.hpp"
#include "templates/tile/reductions.hpp"
