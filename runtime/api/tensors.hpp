#pragma once

#include <attnjit/attnjit.h>

#include <cstring>

#include "runtime/driver.hpp"
#include "templates/problem.hpp"

namespace attnjit::runtime {

// A C caller can store any int in an enum, which C++ may not then read as that enum.
template <typename Enum>
int raw_value(const Enum& field) {
  int value;
  static_assert(sizeof field == sizeof value);
  std::memcpy(&value, &field, sizeof value);
  return value;
}

// Whether the tensors must have their memory yet, or only describe a later call.
enum class Data { kRequired, kOptional };

// Fills `problem` from the call's DLTensors, and gives the device that they are on. Allocates
// nothing. Throws an error that names the tensor.
const Device& read_call(const attnjit_attention& call, Data data, templates::Problem& problem);

}  // namespace attnjit::runtime
