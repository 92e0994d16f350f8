// Marks a run of products that reads kOperands from shared memory, and calls mma() kProducts
// times. Only AMD's compiler is told.
#include <arch/intrinsics>

DEVICE void begin_products() {}
template <int kOperands, int kProducts>
DEVICE void end_products() {}
