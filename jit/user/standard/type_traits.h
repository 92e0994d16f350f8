#pragma once

#include <attnjit_function>
#include <cstddef>

// clang-format off
namespace std {

template <class T> struct remove_const { using type = T; };
template <class T> struct remove_const<const T> { using type = T; };
template <class T> struct remove_volatile { using type = T; };
template <class T> struct remove_volatile<volatile T> { using type = T; };
template <class T> struct remove_cv : remove_const<typename remove_volatile<T>::type> {};
template <class T> struct remove_reference { using type = T; };
template <class T> struct remove_reference<T&> { using type = T; };
template <class T> struct remove_reference<T&&> { using type = T; };
template <class T> struct remove_cvref : remove_cv<typename remove_reference<T>::type> {};
template <class T> struct remove_pointer { using type = T; };
template <class T> struct remove_pointer<T*> { using type = T; };
template <class T> struct remove_pointer<T* const> { using type = T; };
template <class T> struct remove_extent { using type = T; };
template <class T> struct remove_extent<T[]> { using type = T; };
template <class T, size_t N> struct remove_extent<T[N]> { using type = T; };
template <class T> struct add_const { using type = const T; };
template <class T> struct add_pointer { using type = typename remove_reference<T>::type*; };
template <bool, class A, class B> struct conditional { using type = A; };
template <class A, class B> struct conditional<false, A, B> { using type = B; };
template <class...> struct attnjit_void { using type = void; };
template <class... T> using void_t = typename attnjit_void<T...>::type;
template <class T> ATTNJIT_FUNCTION T&& declval() noexcept;

// ROCm 6 has these built in.
#if !defined(__HIPCC_RTC__) || HIP_VERSION_MAJOR >= 7
template <class T, T V> struct integral_constant {
  using value_type = T;
  using type = integral_constant;
  static constexpr T value = V;
  ATTNJIT_FUNCTION operator T() const { return V; }
  ATTNJIT_FUNCTION T operator()() const { return V; }
};
template <bool B> using bool_constant = integral_constant<bool, B>;
using true_type = bool_constant<true>;
using false_type = bool_constant<false>;
template <bool, class T = void> struct enable_if {};
template <class T> struct enable_if<true, T> { using type = T; };
template <class A, class B> struct is_same : false_type {};
template <class T> struct is_same<T, T> : true_type {};

template <class T, class... List> struct attnjit_among : false_type {};
template <class T, class First, class... Rest> struct attnjit_among<T, First, Rest...>
    : bool_constant<is_same<typename remove_cv<T>::type, First>::value ||
                    attnjit_among<T, Rest...>::value> {};
template <class T> struct is_integral
    : attnjit_among<T, bool, char, signed char, unsigned char, wchar_t, char16_t, char32_t, short,
                    unsigned short, int, unsigned, long, unsigned long, long long,
                    unsigned long long> {};
template <class T> struct is_floating_point : attnjit_among<T, float, double, long double> {};
template <class T> struct is_arithmetic
    : bool_constant<is_integral<T>::value || is_floating_point<T>::value> {};
template <class T, bool = is_arithmetic<T>::value> struct is_signed : false_type {};
template <class T> struct is_signed<T, true> : bool_constant<(T(-1) < T(0))> {};
template <class A, class B> struct is_convertible : bool_constant<__is_convertible_to(A, B)> {};
#endif

template <class T> struct is_unsigned
    : bool_constant<is_integral<T>::value && !is_signed<T>::value> {};
template <class T> struct is_void : is_same<typename remove_cv<T>::type, void> {};
template <class T> struct is_const : false_type {};
template <class T> struct is_const<const T> : true_type {};
template <class T> struct is_pointer
    : bool_constant<!is_same<typename remove_pointer<T>::type, T>::value> {};
template <class T> struct is_array
    : bool_constant<!is_same<typename remove_extent<T>::type, T>::value> {};
template <class T> struct is_reference
    : bool_constant<!is_same<typename remove_reference<T>::type, T>::value> {};
template <class T> struct is_lvalue_reference : false_type {};
template <class T> struct is_lvalue_reference<T&> : true_type {};
template <class T> struct is_function
    : bool_constant<!is_const<const T>::value && !is_reference<T>::value> {};
template <class T> struct is_enum : bool_constant<__is_enum(T)> {};
template <class T> struct is_class : bool_constant<__is_class(T)> {};
template <class T> struct is_empty : bool_constant<__is_empty(T)> {};
template <class T> struct is_trivially_copyable : bool_constant<__is_trivially_copyable(T)> {};
template <class A, class B> struct is_base_of : bool_constant<__is_base_of(A, B)> {};
template <class T> struct underlying_type { using type = __underlying_type(T); };

template <class T, class U = typename remove_reference<T>::type> struct decay
    : conditional<is_array<U>::value || is_function<U>::value,
                  add_pointer<typename remove_extent<U>::type>, remove_cv<U>>::type {};
template <class... T> struct common_type {};
template <class T> struct common_type<T> : decay<T> {};
template <class A, class B, class... Rest> struct common_type<A, B, Rest...>
    : common_type<decltype(false ? declval<A>() : declval<B>()), Rest...> {};

template <class T> struct make_signed;
template <class T> struct make_unsigned;
template <> struct make_signed<char> { using type = signed char; };
template <> struct make_unsigned<char> { using type = unsigned char; };
#define ATTNJIT_SIGNS(T)                                                     \
  template <> struct make_signed<signed T> { using type = signed T; };       \
  template <> struct make_signed<unsigned T> { using type = signed T; };     \
  template <> struct make_unsigned<signed T> { using type = unsigned T; };   \
  template <> struct make_unsigned<unsigned T> { using type = unsigned T; };
ATTNJIT_SIGNS(char) ATTNJIT_SIGNS(short) ATTNJIT_SIGNS(int) ATTNJIT_SIGNS(long)
ATTNJIT_SIGNS(long long)
#undef ATTNJIT_SIGNS

template <bool B, class T = void> using enable_if_t = typename enable_if<B, T>::type;
template <bool B, class T, class F> using conditional_t = typename conditional<B, T, F>::type;
template <class... T> using common_type_t = typename common_type<T...>::type;
#define ATTNJIT_TYPE(name) template <class T> using name##_t = typename name<T>::type;
ATTNJIT_TYPE(add_const) ATTNJIT_TYPE(add_pointer) ATTNJIT_TYPE(decay) ATTNJIT_TYPE(make_signed)
ATTNJIT_TYPE(make_unsigned) ATTNJIT_TYPE(remove_const) ATTNJIT_TYPE(remove_cv)
ATTNJIT_TYPE(remove_cvref) ATTNJIT_TYPE(remove_extent) ATTNJIT_TYPE(remove_pointer)
ATTNJIT_TYPE(remove_reference) ATTNJIT_TYPE(remove_volatile) ATTNJIT_TYPE(underlying_type)
#undef ATTNJIT_TYPE

#if __cplusplus >= 201402L
template <class A, class B> constexpr bool is_same_v = is_same<A, B>::value;
template <class A, class B> constexpr bool is_base_of_v = is_base_of<A, B>::value;
template <class A, class B> constexpr bool is_convertible_v = is_convertible<A, B>::value;
#define ATTNJIT_VALUE(name) template <class T> constexpr bool name##_v = name<T>::value;
ATTNJIT_VALUE(is_arithmetic) ATTNJIT_VALUE(is_array) ATTNJIT_VALUE(is_class)
ATTNJIT_VALUE(is_const) ATTNJIT_VALUE(is_empty) ATTNJIT_VALUE(is_enum)
ATTNJIT_VALUE(is_floating_point) ATTNJIT_VALUE(is_function) ATTNJIT_VALUE(is_integral)
ATTNJIT_VALUE(is_lvalue_reference) ATTNJIT_VALUE(is_pointer) ATTNJIT_VALUE(is_reference)
ATTNJIT_VALUE(is_signed) ATTNJIT_VALUE(is_trivially_copyable) ATTNJIT_VALUE(is_unsigned)
ATTNJIT_VALUE(is_void)
#undef ATTNJIT_VALUE
#endif

}  // namespace std
// clang-format on
