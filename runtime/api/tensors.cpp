#include "tensors.hpp"

#include "boundary.hpp"

namespace attnjit::runtime {
namespace {

constexpr int kBoolCode = 6;  // kDLBool, which DLPack before 0.8 does not name

using templates::DType;
using templates::Problem;

constexpr std::pair<DType, DLDataType> kTypes[] = {
    {DType::kBF16, {kDLBfloat, 16, 1}}, {DType::kF16, {kDLFloat, 16, 1}},
    {DType::kF32, {kDLFloat, 32, 1}},   {DType::kBool, {kBoolCode, 8, 1}},
    {DType::kU8, {kDLUInt, 8, 1}},      {DType::kI32, {kDLInt, 32, 1}}};

DType dtype_of(DLDataType type, const templates::TensorSpec& spec) {
  for (const auto& [dtype, known] : kTypes) {
    if (type.code == known.code && type.bits == known.bits && type.lanes == 1) return dtype;
  }
  const bool is_integer = spec.dtype == "uint8" || spec.dtype == "int32";
  constexpr const char* kCodes[] = {"int", "uint", "float", "handle", "bfloat", "complex", "bool"};
  fail(ErrorCode::kUnsupported, "{} has the dtype {}{}{}: use {}", spec.name,
       type.code < std::size(kCodes) ? kCodes[type.code] : "other", type.bits,
       type.lanes == 1 ? "" : fmt::format("x{}", type.lanes),
       is_integer ? spec.dtype : "bfloat16, float16 or float32, or bool for a mask");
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

void read_tensor(const DLTensor& from, const templates::TensorSpec& spec, Data data,
                 templates::Tensor& to) {
  const std::string_view name = spec.name;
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
  to.dtype = dtype_of(from.dtype, spec);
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

// Finds the arguments' names in an operation's table, at once if they are in its order.
template <typename Spec>
class Names {
 public:
  Names(std::span<const Spec> specs, const char* kind, std::string_view operation)
      : specs_(specs), kind_(kind), operation_(operation) {}

  size_t index_of(const char* given) {
    const std::string_view name = required(given, "a name");
    for (size_t tries = name.empty() ? 0 : specs_.size(); tries > 0; --tries) {
      if (next_ == specs_.size()) next_ = 0;
      if (specs_[next_++].name == name) return next_ - 1;
    }
    fail(ErrorCode::kInvalidArgument, "{} has no {} named '{}'", operation_, kind_, name);
  }

 private:
  std::span<const Spec> specs_;
  const char* kind_;
  std::string_view operation_;
  size_t next_ = 0;
};

size_t first_role(const GivenCall& call) {
  const auto specs = call.operation->tensors;
  for (size_t role = 0; role < specs.size(); ++role) {
    if (call.tensors[role] != nullptr) return role;
  }
  fail(ErrorCode::kInvalidArgument, "the call of {} has no tensor", call.operation->name);
}

void read_arguments(const GivenCall& call, Data data, Problem& problem) {
  for (size_t i = 0; const templates::TensorSpec& spec : call.operation->tensors) {
    if (call.tensors[i] != nullptr) read_tensor(*call.tensors[i], spec, data, problem.tensors[i]);
    ++i;
  }
  if (call.precision < 0 || call.precision > ATTNJIT_PRECISION_TF32) {
    fail(ErrorCode::kInvalidArgument, "precision is {}, which is no attnjit_precision",
         call.precision);
  }
  problem.operation = call.operation;
  problem.scalars = call.scalars;
  problem.precision = static_cast<templates::Precision>(call.precision);
  problem.host_products = call.part != 0;
}

}  // namespace

GivenCall given_call(const attnjit_call* call) {
  const attnjit_call c = read_struct(call, "attnjit_call");
  const auto& operation = templates::find_operation(required(c.operation, "operation"));
  GivenCall given{.operation = &operation, .precision = raw_value(c.precision), .part = c.part};
  Names tensors(operation.tensors, "tensor", operation.name);
  for (size_t i = 0; i < c.tensor_count; ++i) {
    const auto [name, tensor] = required(c.tensors, "tensors")[i];
    const DLTensor*& slot = given.tensors[tensors.index_of(name)];
    if (slot != nullptr) fail(ErrorCode::kInvalidArgument, "{} is given twice", name);
    slot = tensor;
  }
  Names scalars(operation.scalars, "scalar", operation.name);
  for (size_t i = 0; i < c.scalar_count; ++i) {
    const auto [name, value] = required(c.scalars, "scalars")[i];
    given.scalars[scalars.index_of(name)] = value;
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
  const auto specs = call.operation->tensors;
  const size_t first = first_role(call);
  const jit::Platform platform = platform_of(call.tensors[first]->device, specs[first].name);
  const int ordinal = call.tensors[first]->device.device_id;
  for (size_t i = first + 1; i < specs.size(); ++i) {
    const DLTensor* tensor = call.tensors[i];
    if (tensor == nullptr) continue;
    if (platform_of(tensor->device, specs[i].name) != platform ||
        tensor->device.device_id != ordinal) {
      fail(ErrorCode::kInvalidArgument, "{} is on another device than {}", specs[i].name,
           specs[first].name);
    }
  }
  read_arguments(call, data, problem);
  const Device& device = driver_of(platform).device(ordinal);
  problem.compute_units = device.info().compute_units;
  return device;
}

const Device& device_of(DLDevice device) {
  return driver_of(platform_of(device, "the value")).device(device.device_id);
}

const templates::Target& read_question(const GivenCall& call, const char* target,
                                       Problem& problem) {
  if (target == nullptr) return read_call(call, Data::kOptional, problem).target();
  read_arguments(call, Data::kOptional, problem);
  return templates::find_target(target);
}

DLDataType dlpack_type(DType dtype) {
  return std::ranges::find(kTypes, dtype, &std::pair<DType, DLDataType>::first)->second;
}

}  // namespace attnjit::runtime
