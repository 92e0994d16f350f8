#pragma once

#include <attnjit/attnjit.h>

#include <cstring>

#include "runtime/driver.hpp"
#include "templates/operation.hpp"

namespace attnjit::runtime {

// A C caller can store any int in an enum, which C++ may not then read as that enum.
template <typename Enum>
int raw_value(const Enum& field) {
  int value;
  static_assert(sizeof field == sizeof value);
  std::memcpy(&value, &field, sizeof value);
  return value;
}

// A call of the C API, with its tensors and scalars in the operation's order.
struct GivenCall {
  const templates::Operation* operation;
  std::array<const DLTensor*, templates::kMaxTensors> tensors;
  std::array<double, templates::kMaxScalars> scalars;
  int precision;
  size_t part;
};

GivenCall given_call(const attnjit_call* call);
GivenCall given_call(const attnjit_attention* call);

// Whether the tensors must have their memory yet, or only describe a later call.
enum class Data { kRequired, kOptional };

// Fills `problem` from the call's DLTensors, and gives the device that they are on. Allocates
// nothing. Throws an error that names the tensor.
const Device& read_call(const GivenCall& call, Data data, templates::Problem& problem);

// The same for a question about a call, which may name its target. Gives the target.
const templates::Target& read_question(const GivenCall& call, const char* target,
                                       templates::Problem& problem);

const Device& device_of(DLDevice device);

DLDataType dlpack_type(templates::DType dtype);

inline uintptr_t address_of(const DLTensor& tensor) {
  return reinterpret_cast<uintptr_t>(tensor.data) + tensor.byte_offset;
}

}  // namespace attnjit::runtime
