#pragma once

#include <attnjit_function>
#include <cstddef>

// NVRTC has it built in.
#ifndef __CUDACC_RTC__
namespace std {

template <class T>
class initializer_list {
 public:
  using value_type = T;
  ATTNJIT_FUNCTION initializer_list() : begin_(nullptr), size_(0) {}
  ATTNJIT_FUNCTION size_t size() const { return size_; }
  ATTNJIT_FUNCTION const T* begin() const { return begin_; }
  ATTNJIT_FUNCTION const T* end() const { return begin_ + size_; }

 private:
  const T* begin_;
  size_t size_;
};

}  // namespace std
#endif
