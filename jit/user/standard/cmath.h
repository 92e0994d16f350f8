#pragma once

#include <attnjit_function>

#ifndef INFINITY
#define INFINITY ATTNJIT_FLOAT_OF(0x7f800000)
#endif
#ifndef NAN
#define NAN ATTNJIT_FLOAT_OF(0x7fc00000)
#endif
#ifndef HUGE_VAL
#define HUGE_VAL static_cast<double>(HUGE_VALF)
#define HUGE_VALF ATTNJIT_FLOAT_OF(0x7f800000)
#endif

#ifndef FP_NAN
#define FP_NAN 0
#define FP_INFINITE 1
#define FP_ZERO 2
#define FP_SUBNORMAL 3
#define FP_NORMAL 4
#endif

#define MATH_ERRNO 1
#define MATH_ERREXCEPT 2

#ifndef M_PI
#define M_E 2.71828182845904523536
#define M_LOG2E 1.44269504088896340736
#define M_LOG10E 0.43429448190325182765
#define M_LN2 0.69314718055994530942
#define M_LN10 2.30258509299404568402
#define M_PI 3.14159265358979323846
#define M_PI_2 1.57079632679489661923
#define M_PI_4 0.78539816339744830962
#define M_1_PI 0.31830988618379067154
#define M_2_PI 0.63661977236758134308
#define M_2_SQRTPI 1.12837916709551257390
#define M_SQRT2 1.41421356237309504880
#define M_SQRT1_2 0.70710678118654752440
#endif

// The functions are built in, outside the namespace.
#if defined(__HIPCC_RTC__) || defined(__CUDACC_RTC__)
namespace std {
using ::abs;
using ::isfinite;
using ::isinf;
using ::isnan;
using ::signbit;

// clang-format off
#define ATTNJIT_USE(name) using ::name; using ::name##f;
ATTNJIT_USE(acos) ATTNJIT_USE(acosh) ATTNJIT_USE(asin) ATTNJIT_USE(asinh)
ATTNJIT_USE(atan) ATTNJIT_USE(atan2) ATTNJIT_USE(atanh) ATTNJIT_USE(cbrt)
ATTNJIT_USE(ceil) ATTNJIT_USE(copysign) ATTNJIT_USE(cos) ATTNJIT_USE(cosh)
ATTNJIT_USE(erf) ATTNJIT_USE(erfc) ATTNJIT_USE(exp) ATTNJIT_USE(exp2)
ATTNJIT_USE(expm1) ATTNJIT_USE(fabs) ATTNJIT_USE(fdim) ATTNJIT_USE(floor)
ATTNJIT_USE(fma) ATTNJIT_USE(fmax) ATTNJIT_USE(fmin) ATTNJIT_USE(fmod)
ATTNJIT_USE(frexp) ATTNJIT_USE(hypot) ATTNJIT_USE(ilogb) ATTNJIT_USE(ldexp)
ATTNJIT_USE(lgamma) ATTNJIT_USE(llrint) ATTNJIT_USE(llround) ATTNJIT_USE(log)
ATTNJIT_USE(log10) ATTNJIT_USE(log1p) ATTNJIT_USE(log2) ATTNJIT_USE(logb)
ATTNJIT_USE(lrint) ATTNJIT_USE(lround) ATTNJIT_USE(modf) ATTNJIT_USE(nearbyint)
ATTNJIT_USE(nextafter) ATTNJIT_USE(pow) ATTNJIT_USE(remainder) ATTNJIT_USE(remquo)
ATTNJIT_USE(rint) ATTNJIT_USE(round) ATTNJIT_USE(scalbn) ATTNJIT_USE(sin)
ATTNJIT_USE(sinh) ATTNJIT_USE(sqrt) ATTNJIT_USE(tan) ATTNJIT_USE(tanh)
ATTNJIT_USE(tgamma) ATTNJIT_USE(trunc)
#undef ATTNJIT_USE
// clang-format on
}  // namespace std
#endif
