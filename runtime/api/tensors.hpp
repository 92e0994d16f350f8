#pragma once

#include <attnjit/attnjit.h>

#include <cstring>

#include "runtime/driver.hpp"
#include "templates/kernels/args.hpp"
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

// A tensor of a call, as the C API, the planner and the kernels have it.
struct Argument {
  const char* name;
  const DLTensor* attnjit_attention::* given;
  templates::Tensor templates::Problem::* tensor;
  kernels::View kernels::Args::* view;
};

#define ARGUMENT(name) \
  Argument { #name, &attnjit_attention::name, &templates::Problem::name, &kernels::Args::name }
inline constexpr Argument kArguments[] = {
    ARGUMENT(q),      ARGUMENT(k),      ARGUMENT(v),      ARGUMENT(bias),      ARGUMENT(mask),
    ARGUMENT(gate),   ARGUMENT(out),    ARGUMENT(lse),    ARGUMENT(stats),     ARGUMENT(grad_out),
    ARGUMENT(grad_q), ARGUMENT(grad_k), ARGUMENT(grad_v), ARGUMENT(grad_bias), ARGUMENT(grad_gate)};
#undef ARGUMENT

// Whether the tensors must have their memory yet, or only describe a later call.
enum class Data { kRequired, kOptional };

// Fills `problem` from the call's DLTensors, and gives the device that they are on. Allocates
// nothing. Throws an error that names the tensor.
const Device& read_call(const attnjit_attention& call, Data data, templates::Problem& problem);

inline uintptr_t address_of(const DLTensor& tensor) {
  return reinterpret_cast<uintptr_t>(tensor.data) + tensor.byte_offset;
}

// Throws if an output starts where another tensor does. Other overlaps are not looked for, since
// strided tensors may interleave and still share nothing.
void refuse_in_place(const attnjit_attention& call);

}  // namespace attnjit::runtime
