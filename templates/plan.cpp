#include "templates/plan.hpp"

#include <algorithm>
#include <limits>
#include <tuple>

#include "support/error.hpp"
#include "templates/operation.hpp"
#include "templates/overlap.hpp"

namespace attnjit::templates {
namespace {

// Throws unless a kernel can use the memory of this tensor, which is not empty.
void check_memory(const Tensor& tensor, std::string_view name, bool written) {
  constexpr ErrorCode kInvalid = ErrorCode::kInvalidArgument;
  if (tensor.data == nullptr) fail(kInvalid, "the data pointer of {} is null", name);
  if (reinterpret_cast<uintptr_t>(tensor.data) % size_of(tensor.dtype) != 0) {
    fail(kInvalid, "the data of {} is not aligned to its {}-byte elements", name,
         size_of(tensor.dtype));
  }
  for (int d = 0; written && d < tensor.rank; ++d) {
    if (!overlaps_itself(tensor, d)) continue;
    fail(kInvalid, "{} is written to, but overlaps itself: its dimension {} has a stride of {}",
         name, d, tensor.strides[d]);
  }
}

}  // namespace

Plan::Plan(void* workspace, std::pmr::memory_resource* memory)
    : arguments(memory),
      workspace_(reinterpret_cast<uintptr_t>(workspace)),
      variants_(memory),
      parameter_numbers_(memory),
      products_(memory) {
  constexpr size_t kUsualLaunches = 10;
  variants_.reserve(kUsualLaunches);
  parameter_numbers_.reserve(kUsualLaunches);
}

std::vector<Variant> Plan::distinct_variants() const {
  std::vector<Variant> distinct;
  for (const Variant& variant : variants_) {
    if (std::ranges::find(distinct, variant) == distinct.end()) distinct.push_back(variant);
  }
  return distinct;
}

void Plan::add(const Variant& variant) {
  if (variants_.size() == kMaxLaunches)
    fail(ErrorCode::kUnsupported, "the call needs more than {} launches: split it", kMaxLaunches);
  variants_.push_back(variant);
  parameter_numbers_.push_back(arguments.size() - 1);
}

void Plan::check_and_plan(const Target& target, const Problem& given) {
  Problem problem = given;
  const std::span<const TensorSpec> specs = problem.operation->tensors;
  if (specs.size() > kMaxTensors || problem.operation->scalars.size() > kMaxScalars)
    fail(ErrorCode::kInternal, "{} has too many tensors or scalars", problem.operation->name);
  outputs.reset();
  for (int role = 0; role < std::ssize(specs); ++role) {
    problem.tensors[role].source = role;
    if (!problem.tensors[role]) arguments.outer_sources_[role] = Arguments::kNoSource;
    outputs[role] = problem.tensors[role] && specs[role].is_written();
  }
  signature = check_call(target, problem);
  problem.operation->plan(target, problem, *this);
}

void Plan::call(const Target& target, const Problem& inner) {
  const auto outer = std::tuple(signature, outputs, arguments.outer_sources_);
  const auto& [outer_signature, outer_outputs, outer_sources] = outer;
  for (int role = 0; role < kMaxTensors; ++role)
    arguments.outer_sources_[role] = outer_sources.at(inner.tensors[role].source);
  check_and_plan(target, inner);
  for (int role = 0; role < kMaxTensors; ++role) {
    const int source = inner.tensors[role].source;
    if (!outputs[role] || source == kWorkspace || outer_outputs[source]) continue;
    fail(ErrorCode::kInternal, "{} has {} write to its input {}", outer_signature.operation->name,
         inner.operation->name, outer_signature.operation->tensors[source].name);
  }
  std::tie(signature, outputs, arguments.outer_sources_) = outer;
}

Tensor Plan::packed(const Target& target, const Problem& problem, int role) {
  if (problem.tensors[role]) return problem.tensors[role];
  const Operation &operation = *problem.operation, &packing = *operation.packing;
  Problem inner{.operation = &packing,
                .precision = problem.precision,
                .compute_units = problem.compute_units};
  for (size_t i = 0; i < packing.tensors.size(); ++i) {
    const int own = find_tensor(operation, packing.tensors[i].name);
    if (own >= 0) inner.tensors[i] = problem.tensors[own];
  }
  for (size_t i = 0; i < packing.scalars.size(); ++i) {
    const int own = find_scalar(operation, packing.scalars[i].name);
    if (own >= 0) inner.scalars[i] = problem.scalars[own];
  }
  const int written = find_tensor(packing, operation.tensors[role].name);
  Tensor& result = inner.tensors[written] = output_of(target, inner, written);
  result.data = take(result.shape[0] * result.strides[0] * size_of(result.dtype));
  const Scratch scratch(*this);
  call(target, inner);
  return result;
}

void Plan::add_product(const Tensor& a, const Tensor& b, const Tensor& c) {
  HostProduct& product = products_.emplace_back(HostProduct{a, b, c, variants_.size()});
  for (Tensor* tensor : {&product.a, &product.b, &product.c})
    tensor->data = add_bytes(tensor->data, -static_cast<int64_t>(workspace_));
}

// Stores of part of a cache line take up to twice as long. The size allows for any address.
void* Plan::take(int64_t bytes) {
  const size_t start = taken_;
  taken_ += (bytes + 255) / 256 * 256;
  workspace_bytes = std::max(workspace_bytes, taken_ + kWorkspacePeriod);
  return reinterpret_cast<void*>(workspace_ + -workspace_ % kWorkspacePeriod + start);
}

Tensor Plan::take(DType dtype, std::initializer_list<int64_t> shape) {
  Tensor tensor = dense_tensor(nullptr, dtype, shape);
  tensor.data = take(tensor.shape[0] * tensor.strides[0] * size_of(dtype));
  return tensor;
}

void Plan::drop_empty_launches() {
  for (size_t i = variants_.size(); i-- > 0;) {
    if (checked_blocks(variants_[i].spec().blocks(variants_[i], parameter(i))) != 0) continue;
    variants_.erase(variants_.begin() + static_cast<ptrdiff_t>(i));
    parameter_numbers_.erase(parameter_numbers_.begin() + static_cast<ptrdiff_t>(i));
    for (HostProduct& product : products_) product.launches_before -= product.launches_before > i;
  }
}

Plan make_plan(const Target& target, const Problem& problem, void* workspace,
               std::pmr::memory_resource* memory) {
  Plan plan(workspace, memory);
  plan.check_and_plan(target, problem);
  plan.drop_empty_launches();
  if (plan.variants().empty()) return plan;
  for (size_t i = 0; const TensorSpec& spec : problem.operation->tensors) {
    if (!is_empty(problem.tensors[i])) check_memory(problem.tensors[i], spec.name, plan.outputs[i]);
    ++i;
  }
  return plan;
}

int in_place_input(const Problem& problem, int output) {
  const Operation& operation = *problem.operation;
  const int input = find_tensor(operation, operation.tensors[output].in_place_of);
  if (input < 0) return -1;
  const Tensor &in = problem.tensors[input], &out = problem.tensors[output];
  bool same = in.dtype == out.dtype && std::ranges::equal(shape_of(in), shape_of(out));
  for (int d = 0; same && d < out.rank; ++d)
    same = out.shape[d] == 1 || in.strides[d] == out.strides[d];
  return same ? input : -1;
}

uint32_t checked_blocks(double blocks) {
  constexpr int kMaxBlocks = std::numeric_limits<int32_t>::max();
  if (blocks > kMaxBlocks) {
    fail(ErrorCode::kUnsupported,
         "the call needs {:.0f} blocks, and the limit is {}: split its rows", blocks, kMaxBlocks);
  }
  return static_cast<uint32_t>(blocks);
}

LaunchShape launch_shape(const Variant& variant, Parameter parameter) {
  const uint32_t blocks = checked_blocks(variant.spec().blocks(variant, parameter));
  return {
      {std::min(blocks, kernels::kGridWidth), kernels::ceil_div(blocks, kernels::kGridWidth), 1},
      static_cast<uint32_t>(variant.spec().resources(variant).threads)};
}

uint32_t dynamic_shared_bytes(const Variant& variant) {
  const bool dynamic = variant.target->vendor == Vendor::kNvidia;
  return dynamic ? variant.spec().resources(variant).shared_bytes : 0;
}

}  // namespace attnjit::templates
