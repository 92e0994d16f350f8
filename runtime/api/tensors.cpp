#include "tensors.hpp"

#include <utility>

namespace attnjit::runtime {
namespace {

constexpr int kBoolCode = 6;  // kDLBool, which DLPack before 0.8 does not name

using templates::DType;
using templates::Problem;

DType dtype_of(DLDataType type, const char* name) {
  if (type.lanes == 1) {
    if (type.code == kDLBfloat && type.bits == 16) return DType::kBF16;
    if (type.code == kDLFloat && type.bits == 16) return DType::kF16;
    if (type.code == kDLFloat && type.bits == 32) return DType::kF32;
    if (type.code == kBoolCode && type.bits == 8) return DType::kBool;
  }
  constexpr const char* kCodes[] = {"int", "uint", "float", "handle", "bfloat", "complex", "bool"};
  fail(ErrorCode::kUnsupported,
       "{} has the dtype {}{}{}: use bfloat16, float16 or float32, or bool for a mask", name,
       type.code < std::size(kCodes) ? kCodes[type.code] : "other", type.bits,
       type.lanes == 1 ? "" : fmt::format("x{}", type.lanes));
}

jit::Platform platform_of(DLDevice device, const char* name) {
  switch (device.device_type) {
    case kDLROCM:
      return jit::Platform::kHip;
    case kDLCUDA:
    case kDLCUDAManaged:
      return jit::Platform::kCuda;
    default:
      fail(ErrorCode::kUnsupported, "{} is on {}: it must be on a ROCm or CUDA device", name,
           device.device_type == kDLCPU
               ? "the CPU"
               : fmt::format("DLPack device type {}", static_cast<int>(device.device_type)));
  }
}

void read_tensor(const DLTensor& from, const char* name, Data data, templates::Tensor& to) {
  if (from.ndim < 0 || (from.ndim > 0 && from.shape == nullptr)) {
    fail(ErrorCode::kInvalidArgument, "{} has no shape", name);
  }
  if (from.ndim > templates::kMaxRank) {
    fail(ErrorCode::kUnsupported, "{} has {} dimensions; the limit is {}", name, from.ndim,
         templates::kMaxRank);
  }
  // Memory that is yet to be allocated will be aligned as an allocator's is.
  constexpr uintptr_t kAlignedAddress = 256;
  const uintptr_t base =
      from.data != nullptr ? reinterpret_cast<uintptr_t>(from.data) : kAlignedAddress;
  to.data = reinterpret_cast<void*>(base + from.byte_offset);
  to.dtype = dtype_of(from.dtype, name);
  to.rank = from.ndim;
  int64_t elements = 1;
  for (int i = from.ndim - 1; i >= 0; --i) {
    if (from.shape[i] < 0) {
      fail(ErrorCode::kInvalidArgument, "dimension {} of {} is {}", i, name, from.shape[i]);
    }
    to.shape[i] = from.shape[i];
    to.strides[i] = from.strides != nullptr ? from.strides[i] : elements;
    if (__builtin_mul_overflow(elements, from.shape[i], &elements)) {
      fail(ErrorCode::kUnsupported, "{} has more than 2^63 elements", name);
    }
  }
  if (data == Data::kRequired && from.data == nullptr && elements != 0) {
    fail(ErrorCode::kInvalidArgument, "{} has no data", name);
  }
}

}  // namespace

const Device& read_call(const attnjit_attention& call, Data data, Problem& problem) {
  if (call.q == nullptr) fail(ErrorCode::kInvalidArgument, "q is missing");
  const jit::Platform platform = platform_of(call.q->device, "q");
  const int ordinal = call.q->device.device_id;
  for (const Argument& argument : kArguments) {
    const char* name = argument.name;
    const DLTensor* tensor = call.*argument.given;
    if (tensor == nullptr) continue;
    if (platform_of(tensor->device, name) != platform || tensor->device.device_id != ordinal) {
      fail(ErrorCode::kInvalidArgument, "{} is on another device than q", name);
    }
    read_tensor(*tensor, name, data, problem.*argument.tensor);
  }

  problem.scale = call.scale;
  switch (const int precision = raw_value(call.precision)) {
    case ATTNJIT_PRECISION_FULL:
      problem.precision = templates::Precision::kFull;
      break;
    case ATTNJIT_PRECISION_BF16:
      problem.precision = templates::Precision::kBF16;
      break;
    default:
      fail(ErrorCode::kInvalidArgument, "precision is {}, which is no attnjit_precision",
           precision);
  }
  return Driver::get(platform).device(ordinal);
}

void refuse_in_place(const attnjit_attention& call) {
  using Call = attnjit_attention;
  const auto check = [&](const char* name, const DLTensor* Call::* output) {
    if (call.*output == nullptr) return;
    for (const Argument& other : kArguments) {
      const DLTensor* tensor = call.*other.given;
      if (other.given == output || tensor == nullptr) continue;
      if (address_of(*tensor) == address_of(*(call.*output))) {
        fail(ErrorCode::kInvalidArgument, "{} is at the address of {}: give it memory of its own",
             name, other.name);
      }
    }
  };
  if (call.grad_out == nullptr) {
    check("out", &Call::out);
    check("lse", &Call::lse);
    check("stats", &Call::stats);
  } else {
    check("grad_q", &Call::grad_q);
    check("grad_k", &Call::grad_k);
    check("grad_v", &Call::grad_v);
    check("grad_bias", &Call::grad_bias);
    check("grad_gate", &Call::grad_gate);
  }
}

}  // namespace attnjit::runtime
