#pragma once

#ifdef __CUDACC_RTC__
#define ATTNJIT_FUNCTION __device__ constexpr
#else
#define ATTNJIT_FUNCTION __attribute__((host, device)) constexpr
#endif

// Under an earlier NVRTC, infinity and NaN are no constant expressions.
#if defined(__CUDACC_RTC__) && __CUDACC_VER_MAJOR__ * 100 + __CUDACC_VER_MINOR__ < 1208
#define ATTNJIT_FLOAT_OF(bits) __int_as_float(bits)
#define ATTNJIT_FLOAT_FUNCTION __device__
#else
#define ATTNJIT_FLOAT_OF(bits) __builtin_bit_cast(float, bits)
#define ATTNJIT_FLOAT_FUNCTION ATTNJIT_FUNCTION
#endif
