// The kernel's symbol and fixed sizes. On AMD the part after the marker also compiles alone, so
// that a new length is linked to bitcode of all the rest, which is parsed and optimised once.

#if AMD && !defined(ATTNJIT_SIMULATOR)
LINKED void run_on(const __attribute__((address_space(4))) void* parameter) {
  run_kernel(*(const Args*)parameter);
}
#endif
#include <entry configuration>

#if AMD && !defined(ATTNJIT_SIMULATOR)
#define LINKED __attribute__((device, always_inline))

struct Parameter {
  long long words[PARAMETER_BYTES / 8];
};
LINKED void run_on(const __attribute__((address_space(4))) void* parameter);

// Reading the parameter where it lies keeps the compiler from loading all of it at the start.
extern "C" __attribute__((global, amdgpu_flat_work_group_size(THREADS, THREADS),
                          amdgpu_waves_per_eu(OCCUPANCY))) void
KERNEL_NAME(Parameter /*unread*/) {
  run_on((const __attribute__((address_space(4))) void*)__builtin_amdgcn_kernarg_segment_ptr());
}
#else
KERNEL(THREADS, OCCUPANCY) KERNEL_NAME(ARGS) {
#if !AMD && !defined(AWAITS_EARLIER_KERNELS)
  await_earlier_kernels();
#endif
  run_kernel(parameter);
}
#endif

LINKED int fixed_size(int which) {
  constexpr int kSizes[4] = {FIXED_SIZES};
  return which == 0 ? kSizes[0] : which == 1 ? kSizes[1] : which == 2 ? kSizes[2] : kSizes[3];
}
