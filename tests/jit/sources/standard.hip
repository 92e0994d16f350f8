// Uses each of the standard headers, under hiprtc and NVRTC alike.
#ifdef __HIP__
#include <hip/hip_bfloat16.h>
#include <hip/hip_complex.h>
#include <hip/hip_cooperative_groups.h>
#include <hip/hip_fp16.h>
#include <hip/hip_math_constants.h>
#include <hip/hip_runtime.h>
#include <hip/hip_vector_types.h>
static_assert(sizeof(uint8_t) == 1 && sizeof(uint16_t) == 2, "as under hipcc");
#else
#include <cuda_runtime.h>
#endif
#include <math.h>
#include <stdint.h>

#include <algorithm>
#include <array>
#include <cassert>
#include <cfloat>
#include <climits>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <initializer_list>
#include <limits>
#include <type_traits>
#include <utility>

#define HOLDS(...) static_assert(__VA_ARGS__, #__VA_ARGS__)
#define SAME(...) HOLDS(std::is_same_v<__VA_ARGS__>)
template <class T>
using Limits = std::numeric_limits<T>;
struct Two {
  char a;
  double b;
};

HOLDS(sizeof(std::int64_t) == 8 && sizeof(std::uintptr_t) == sizeof(void*) && int8_t(-1) < 0);
HOLDS(INT64_MIN == -(INT64_C(1) << 62) * 2 && UINT32_MAX + 1 == 0 && SIZE_MAX == ~std::size_t());
HOLDS(offsetof(Two, b) == 8 && CHAR_BIT == 8 && INT_MAX == (1U << 31) - 1 && ULONG_MAX + 1 == 0);
HOLDS(Limits<int8_t>::min() == -128 && Limits<uint16_t>::max() == 65535 && Limits<bool>::max());
HOLDS(Limits<int64_t>::lowest() == INT64_MIN && Limits<uint64_t>::max() == ~0ULL);
HOLDS(Limits<unsigned>::min() == 0 && Limits<int>::digits10 == 9 &&
      Limits<uint64_t>::digits10 == 19);
HOLDS(Limits<float>::epsilon() * (1 << 23) == 1 && Limits<double>::epsilon() * (1LL << 52) == 1);
HOLDS(Limits<float>::lowest() == -3.4028235e38F && DBL_MIN == 2.2250738585072014e-308);
HOLDS(Limits<double>::infinity() > DBL_MAX && INFINITY > FLT_MAX && M_PI == 3.141592653589793);
HOLDS(std::is_integral_v<long> && !std::is_integral_v<float> && std::is_floating_point_v<double>);
HOLDS(std::is_unsigned_v<uint8_t> && !std::is_unsigned_v<float> && std::is_signed_v<float>);
HOLDS(std::is_pointer_v<int* const> && !std::is_pointer_v<int[2]> &&
      std::is_convertible_v<int, long>);
HOLDS(std::is_trivially_copyable_v<Two>&& std::is_void_v<void> && !std::is_function_v<int&>);
SAME(std::decay_t<const int&>, int);
SAME(std::decay_t<const char[3]>, const char*);
SAME(std::common_type_t<char, long, float>, float);
SAME(std::make_unsigned_t<short>, uint16_t);
SAME(std::conditional_t<false, int, std::enable_if_t<true, Two>>, Two);
SAME(std::make_index_sequence<3>, std::index_sequence<0, 1, 2>);
HOLDS(std::clamp(7, 0, 5) == 5 && std::min(2, 3) == 2 && std::make_pair(1, 2.5).second == 2.5);

extern "C" __global__ void standard(float* p, std::size_t n) {
  assert(n > 0);
  std::array<float, 2> pair{std::sqrt(p[0]), std::fma(p[1], std::exp(p[2]), std::abs(p[3]))};
  std::swap(pair[0], pair[1]);
  for (float x : {p[4], NAN}) p[5] += std::isnan(x) ? Limits<float>::quiet_NaN() : std::move(x);
  memcpy(p, pair.data(), sizeof pair);
  if (p == NULL) printf("null\n");
#ifdef __HIP__
  const auto block = cooperative_groups::this_thread_block();
  const float2 v = make_float2(HIP_PI_F, __half2float(__float2half(p[0])));
  p[block.thread_rank()] = hipCabsf(make_hipFloatComplex(v.x, v.y));
  block.sync();
#endif
}
