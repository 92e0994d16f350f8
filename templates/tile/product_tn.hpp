// The product of two tiles that both lie in shared memory with their depth as the position.
#include <arch/products>

// sums += a^T b, over kDepth positions of each, whose numbers have the format F. The wave's rows of
// the sums are a's dimensions from `first_dim` on. Unlike mma_nt() and mma_nn(), it waits for its
// products, since they read registers of its own.
template <typename F, int kDepth, int kCount, int kColumns, typename RefA, typename RefB>
DEVICE void mma_tn(AccumulatorTile<kCount, kColumns>& sums, const RefA& a, int first_dim,
                   const RefB& b) {
  OperandTile<F, kCount, kDepth> transposed;
  transposed.load_shared_transposed(a, first_dim);
  mma_nn(sums, transposed, b);
  mma_wait(sums);
}
