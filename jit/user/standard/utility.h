#pragma once

#include <initializer_list>
#include <type_traits>

// clang-format off
namespace std {

// NVRTC has these built in.
#ifndef __CUDACC_RTC__
template <class T> ATTNJIT_FUNCTION remove_reference_t<T>&& move(T&& value) noexcept {
  return static_cast<remove_reference_t<T>&&>(value);
}
template <class T> ATTNJIT_FUNCTION T&& forward(remove_reference_t<T>& value) noexcept {
  return static_cast<T&&>(value);
}
template <class T> ATTNJIT_FUNCTION T&& forward(remove_reference_t<T>&& value) noexcept {
  return static_cast<T&&>(value);
}
#endif

template <class T> ATTNJIT_FUNCTION void swap(T& a, T& b) {
  T held = static_cast<T&&>(a);
  a = static_cast<T&&>(b);
  b = static_cast<T&&>(held);
}

template <class A, class B> struct pair {
  using first_type = A;
  using second_type = B;
  ATTNJIT_FUNCTION pair() : first(), second() {}
  ATTNJIT_FUNCTION pair(const A& a, const B& b) : first(a), second(b) {}
  A first;
  B second;
};
template <class A, class B> ATTNJIT_FUNCTION pair<A, B> make_pair(A a, B b) { return {a, b}; }

template <class T, T... I> struct integer_sequence {
  using value_type = T;
  static ATTNJIT_FUNCTION size_t size() { return sizeof...(I); }
};
template <class T, size_t N, T... I> struct attnjit_count : attnjit_count<T, N - 1, N - 1, I...> {};
template <class T, T... I> struct attnjit_count<T, 0, I...> {
  using type = integer_sequence<T, I...>;
};
template <class T, T N> using make_integer_sequence = typename attnjit_count<T, N>::type;
template <size_t... I> using index_sequence = integer_sequence<size_t, I...>;
template <size_t N> using make_index_sequence = make_integer_sequence<size_t, N>;
template <class... T> using index_sequence_for = make_index_sequence<sizeof...(T)>;

}  // namespace std
// clang-format on
