// Hopper's tensor memory accelerator, with maps that a kernel builds.
#include "templates/arch/sm90/barriers.hpp"

#ifndef ATTNJIT_SIMULATOR
// Starts to copy a multiple of 16 bytes, which count towards `barrier`.
DEVICE void copy_bulk(char* to, const void* from, int bytes, Barrier* barrier) {
  asm volatile(
      "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];" ::
          "r"(shared_address(to)),
      "l"(from), "r"(bytes), "r"(shared_address(barrier))
      : "memory");
}
#endif

// NVRTC before 12.5 cannot build tensor maps in a kernel.
#if __CUDACC_VER_MAJOR__ * 100 + __CUDACC_VER_MINOR__ >= 1205
#define TMA

#ifndef ATTNJIT_SIMULATOR
// Describes a 16-bit tensor to the accelerator, in 128 bytes of global memory. Element (dim,
// position, unit) is at data + 2 dim + position_bytes * position + kMapUnitBytes * unit.
DEVICE void build_tensor_map(void* map, const void* data, int dims, int positions,
                             Offset position_bytes) {
  for (int i = 0; i < kMapBytes / 16; ++i) static_cast<Words<4>*>(map)[i] = {};
  const auto at = __cvta_generic_to_global(map);
#define SET(field, bits, value, ...)                                                  \
  asm volatile("tensormap.replace.tile." field ".global.b1024.b" bits " [%0], " value \
               ";" ::"l"(at),                                                         \
               ##__VA_ARGS__                                                          \
               : "memory")
  SET("global_address", "64", "%1", "l"(data));
  SET("rank", "32", "2");
  SET("box_dim", "32", "0, %1", "n"(kAtomDims));
  SET("box_dim", "32", "1, %1", "n"(kBoxPositions));
  SET("box_dim", "32", "2, 1");
  SET("global_dim", "32", "0, %1", "r"(dims));
  SET("global_dim", "32", "1, %1", "r"(positions));
  SET("global_dim", "32", "2, 0x7fffffff");
  SET("global_stride", "64", "0, %1", "l"(position_bytes));
  SET("global_stride", "64", "1, %1", "l"(Offset{kMapUnitBytes}));
  SET("element_stride", "32", "0, 1");
  SET("element_stride", "32", "1, 1");
  SET("element_stride", "32", "2, 1");
  SET("elemtype", "32", "1");      // u16
  SET("swizzle_mode", "32", "2");  // 64 bytes
  asm volatile("fence.proxy.tensormap::generic.release.gpu;" ::: "memory");
}

// Must precede a block's first use of a map: an earlier call may have had another at that address.
DEVICE void acquire_tensor_map(const void* map) {
  asm volatile("fence.proxy.tensormap::generic.acquire.gpu [%0], 128;" ::"l"(map) : "memory");
}

// Starts to copy kBoxPositions lines of kAtomDims elements, swizzled as wgmma reads them, with
// zeros past the tensor's ends. All of the box's bytes count towards `barrier`.
DEVICE void copy_box(char* to, const void* map, int dim, int position, int unit, Barrier* barrier) {
  asm volatile(
      "cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes"
      " [%0], [%1, {%2, %3, %4}], [%5];" ::"r"(shared_address(to)),
      "l"(map), "r"(dim), "r"(position), "r"(unit), "r"(shared_address(barrier))
      : "memory");
}
#endif
#endif
