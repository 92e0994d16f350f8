// Marks a run of products that reads kOperands from shared memory, for kProducts calls of mma()
// each. Only AMD's compiler is told.
#include <arch/intrinsics>

DEVICE void begin_products() {}
template <int kOperands, int kProducts>
DEVICE void end_products() {}
