#include "tensors.hpp"

#include "boundary.hpp"

namespace attnjit::runtime {
namespace {

constexpr int kBoolCode = 6;  // kDLBool, which DLPack before 0.8 does not name

using templates::DType;
using templates::Problem;

DType dtype_of(DLDataType type, std::string_view name) {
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

jit::Platform platform_of(DLDevice device, std::string_view name) {
  const int type = device.device_type;
  if (type == kDLROCM) return jit::Platform::kHip;
  if (type == kDLCUDA || type == kDLCUDAManaged) return jit::Platform::kCuda;
  fail(ErrorCode::kUnsupported, "{} is on {}: it must be on a ROCm or CUDA device", name,
       type == kDLCPU ? "the CPU" : fmt::format("DLPack device type {}", type));
}

// The host has tensors on a GPU, so a driver that we cannot open is no failure of the device.
const Driver& driver_of(jit::Platform platform) try {
  return Driver::get(platform);
} catch (const Error& error) {
  fail(ErrorCode::kUnsupported, "{}", error.what());
}

void read_tensor(const DLTensor& from, std::string_view name, Data data, templates::Tensor& to) {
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

size_t index_of(const char* name, std::span<const std::string_view> names, const char* kind,
                const GivenCall& call) {
  const auto found = std::ranges::find(names, std::string_view(required(name, "a name")));
  if (found != names.end()) return found - names.begin();
  fail(ErrorCode::kInvalidArgument, "{} has no {} named '{}'", call.operation->name, kind, name);
}

}  // namespace

GivenCall given_call(const attnjit_call* call) {
  const attnjit_call c = read_struct(call, "attnjit_call");
  const auto& operation = templates::find_operation(required(c.operation, "operation"));
  GivenCall given{.operation = &operation, .precision = raw_value(c.precision)};
  for (size_t i = 0; i < c.tensor_count; ++i) {
    const auto [name, tensor] = required(c.tensors, "tensors")[i];
    const DLTensor*& slot = given.tensors[index_of(name, operation.tensors, "tensor", given)];
    if (slot != nullptr) fail(ErrorCode::kInvalidArgument, "{} is given twice", name);
    slot = tensor;
  }
  for (size_t i = 0; i < c.scalar_count; ++i) {
    const auto [name, value] = required(c.scalars, "scalars")[i];
    given.scalars[index_of(name, operation.scalars, "scalar", given)] = value;
  }
  return given;
}

GivenCall given_call(const attnjit_attention* call) {
  const attnjit_attention c = read_struct(call, "attnjit_attention");
  return {&templates::find_operation("attention"),
          {c.q, c.k, c.v, c.bias, c.mask, c.gate, c.grad_out, c.out, c.lse, c.stats, c.grad_q,
           c.grad_k, c.grad_v, c.grad_bias, c.grad_gate},
          {c.scale},
          raw_value(c.precision)};
}

const Device& read_call(const GivenCall& call, Data data, Problem& problem) {
  const std::span<const std::string_view> names = call.operation->tensors;
  if (call.tensors[0] == nullptr) fail(ErrorCode::kInvalidArgument, "{} is missing", names[0]);
  const jit::Platform platform = platform_of(call.tensors[0]->device, names[0]);
  const int ordinal = call.tensors[0]->device.device_id;
  for (size_t i = 0; i < names.size(); ++i) {
    const DLTensor* tensor = call.tensors[i];
    if (tensor == nullptr) continue;
    if (platform_of(tensor->device, names[i]) != platform || tensor->device.device_id != ordinal) {
      fail(ErrorCode::kInvalidArgument, "{} is on another device than {}", names[i], names[0]);
    }
    read_tensor(*tensor, names[i], data, problem.tensors[i]);
  }
  if (call.precision < 0 || call.precision > ATTNJIT_PRECISION_TF32) {
    fail(ErrorCode::kInvalidArgument, "precision is {}, which is no attnjit_precision",
         call.precision);
  }
  problem.operation = call.operation;
  problem.scalars = call.scalars;
  problem.precision = static_cast<templates::Precision>(call.precision);
  const Device& device = driver_of(platform).device(ordinal);
  problem.compute_units = device.info().compute_units;
  return device;
}

}  // namespace attnjit::runtime
