#pragma once

#include <attnjit_function>
#include <cfloat>

namespace std {

template <class T>
struct numeric_limits {
  static constexpr bool is_specialized = false;
};
template <class T>
struct numeric_limits<const T> : numeric_limits<T> {};

template <class T>
struct attnjit_integer_limits {
  static constexpr bool is_specialized = true, is_integer = true, is_exact = true;
  static constexpr bool is_signed = T(-1) < T(1), is_bounded = true, is_iec559 = false;
  static constexpr bool has_infinity = false, has_quiet_NaN = false;
  static constexpr int radix = 2, digits = T(2) == T(1) ? 1 : 8 * sizeof(T) - is_signed;
  static constexpr int digits10 = digits * 3 / 10, max_digits10 = 0;
  static ATTNJIT_FUNCTION T max() noexcept { return T(~0ULL >> (64 - digits)); }
  static ATTNJIT_FUNCTION T min() noexcept { return is_signed ? T(~0ULL << (digits % 64)) : T(); }
  static ATTNJIT_FUNCTION T lowest() noexcept { return min(); }
  static ATTNJIT_FUNCTION T epsilon() noexcept { return T(); }
  static ATTNJIT_FUNCTION T denorm_min() noexcept { return T(); }
  static ATTNJIT_FUNCTION T infinity() noexcept { return T(); }
  static ATTNJIT_FUNCTION T quiet_NaN() noexcept { return T(); }
};

#define ATTNJIT_LIMITS(T) \
  template <>             \
  struct numeric_limits<T> : attnjit_integer_limits<T> {};
ATTNJIT_LIMITS(bool)
ATTNJIT_LIMITS(char)
ATTNJIT_LIMITS(signed char)
ATTNJIT_LIMITS(unsigned char)
ATTNJIT_LIMITS(short)
ATTNJIT_LIMITS(unsigned short)
ATTNJIT_LIMITS(int)
ATTNJIT_LIMITS(unsigned int)
ATTNJIT_LIMITS(long)
ATTNJIT_LIMITS(unsigned long)
ATTNJIT_LIMITS(long long)
ATTNJIT_LIMITS(unsigned long long)
#undef ATTNJIT_LIMITS

#define ATTNJIT_LIMITS(T, P)                                                                      \
  template <>                                                                                     \
  struct numeric_limits<T> {                                                                      \
    static constexpr bool is_specialized = true, is_integer = false, is_exact = false;            \
    static constexpr bool is_signed = true, is_bounded = true, is_iec559 = true;                  \
    static constexpr bool has_infinity = true, has_quiet_NaN = true;                              \
    static constexpr int radix = 2, digits = P##_MANT_DIG;                                        \
    static constexpr int digits10 = P##_DIG, max_digits10 = P##_DECIMAL_DIG;                      \
    static constexpr int min_exponent = P##_MIN_EXP, max_exponent = P##_MAX_EXP;                  \
    static ATTNJIT_FUNCTION T max() noexcept { return P##_MAX; }                                  \
    static ATTNJIT_FUNCTION T min() noexcept { return P##_MIN; }                                  \
    static ATTNJIT_FUNCTION T lowest() noexcept { return -P##_MAX; }                              \
    static ATTNJIT_FUNCTION T epsilon() noexcept { return P##_EPSILON; }                          \
    static ATTNJIT_FUNCTION T denorm_min() noexcept { return P##_TRUE_MIN; }                      \
    static ATTNJIT_FLOAT_FUNCTION T infinity() noexcept { return ATTNJIT_FLOAT_OF(0x7f800000); }  \
    static ATTNJIT_FLOAT_FUNCTION T quiet_NaN() noexcept { return ATTNJIT_FLOAT_OF(0x7fc00000); } \
  };
ATTNJIT_LIMITS(float, FLT)
ATTNJIT_LIMITS(double, DBL)
#undef ATTNJIT_LIMITS

}  // namespace std
