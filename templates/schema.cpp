#include "templates/schema.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <charconv>
#include <cmath>

#include "support/error.hpp"
#include "templates/operation.hpp"

namespace attnjit::templates {
namespace {

using enum TensorSpec::Trait;

void* const kAnyAddress = reinterpret_cast<void*>(uintptr_t{256});

// Removes what precedes the first separator from `text`, and returns it.
std::string_view take_until(char separator, std::string_view& text) {
  const std::string_view head = text.substr(0, text.find(separator));
  text.remove_prefix(std::min(head.size() + 1, text.size()));
  return head;
}

// A TensorSpec's shape.
struct Pattern {
  explicit Pattern(std::string_view text) : has_batch(text.starts_with("...")) {
    if (has_batch) take_until(' ', text);
    while (!text.empty()) terms.at(rank++) = take_until(' ', text);
  }

  bool has_batch;
  int rank = 0;  // without the batch
  std::array<std::string_view, kMaxRank> terms;
};

// A term's factors: the product of those that are known, and the others.
struct Factors {
  Factors(std::string_view term, const Extents& extents) {
    while (!term.empty()) {
      const std::string_view factor = take_until('*', term);
      int64_t number = 0;
      const bool is_number =
          std::from_chars(factor.data(), factor.data() + factor.size(), number).ec == std::errc();
      if (const std::optional<int64_t> extent = is_number ? number : extents.find(factor)) {
        if (__builtin_mul_overflow(known, *extent, &known))
          known = std::numeric_limits<int64_t>::max();
      } else {
        unknown = factor;
        ++unknown_count;
      }
    }
  }

  int64_t known = 1;
  std::string_view unknown;
  int unknown_count = 0;
};

// A dense tensor with the shape that the spec has in this call.
Tensor shaped(const TensorSpec& spec, const Extents& extents, DType dtype) {
  const Pattern pattern(spec.shape);
  const auto batch =
      extents.batch_shape().first(pattern.has_batch ? extents.batch_shape().size() : 0);
  const size_t rank = batch.size() + pattern.rank;
  if (rank > kMaxRank) {
    fail(ErrorCode::kUnsupported, "{} would have {} dimensions; the limit is {}", spec.name, rank,
         kMaxRank);
  }
  std::array<int64_t, kMaxRank> shape{};
  std::ranges::copy(batch, shape.begin());
  for (int d = 0; d < pattern.rank; ++d) {
    const Factors factors(pattern.terms[d], extents);
    shape[batch.size() + d] = factors.unknown_count == 0 ? factors.known : extents[factors.unknown];
  }
  return dense_tensor(nullptr, dtype, std::span(shape).first(rank));
}

bool is_replaced(const Problem& problem, const TensorSpec& spec) {
  return !spec.replaced_by.empty() &&
         problem.tensors[find_tensor(*problem.operation, spec.replaced_by)];
}

bool is_needed(const Problem& problem, const TensorSpec& spec) {
  return !spec.name.empty() && !spec.has(kOptional) && !is_replaced(problem, spec);
}

// Calls visit(spec, tensor) for each tensor that the call has.
template <typename SomeProblem, typename Visit>
void for_each_tensor(SomeProblem& problem, const Visit& visit) {
  for (size_t role = 0; const TensorSpec& spec : problem.operation->tensors) {
    if (auto& tensor = problem.tensors[role++]) visit(spec, tensor);
  }
}

void check_presence(const Problem& problem, bool of_outputs) {
  for (int role = 0; const TensorSpec& spec : problem.operation->tensors) {
    if (spec.has(kOutput) == of_outputs && is_needed(problem, spec))
      required_tensor(problem, role, problem.operation->name);
    if (problem.tensors[role++] && is_replaced(problem, spec)) {
      fail(ErrorCode::kInvalidArgument, "{} takes the place of {}: give only one of them",
           spec.replaced_by, spec.name);
    }
  }
}

// The one dtype that the spec allows in this call, if there is only one.
std::optional<DType> only_dtype(const Problem& problem, const TensorSpec& spec) {
  const int like = find_tensor(*problem.operation, spec.dtype);
  if (spec.dtype == "float" || spec.dtype == "mask") return std::nullopt;
  if (like < 0) return parse_dtype(spec.dtype);
  return required_tensor(problem, like, spec.name).dtype;
}

void check_dtype(const Problem& problem, const TensorSpec& spec, DType dtype) {
  const bool is_mask = spec.dtype == "mask";
  const std::optional<DType> only = only_dtype(problem, spec);
  if (only ? dtype == *only : is_float(dtype) || (is_mask && dtype == DType::kBool)) return;
  const bool is_integer = dtype == DType::kU8 || dtype == DType::kI32;
  const bool is_like = only && spec.dtype != name_of(*only);
  fail(is_integer ? ErrorCode::kUnsupported : ErrorCode::kInvalidArgument,
       "the dtype of {} is {}, but must be {}{}", spec.name, name_of(dtype),
       only      ? name_of(*only)
       : is_mask ? "bool, bf16, fp16 or fp32"
                 : "bf16, fp16 or fp32",
       is_like ? fmt::format(", like that of {}", spec.dtype) : "");
}

void read_scalars(Problem& problem) {
  for (size_t i = 0; const ScalarSpec& spec : problem.operation->scalars) {
    double& value = problem.scalars[i++];
    if (value == 0) value = spec.usual;
    if (value == 0) continue;
    const bool is_whole = spec.kind == ScalarSpec::kReal || value == std::floor(value);
    if (is_whole && value >= spec.lowest && value <= spec.highest) {
      if (spec.kind == ScalarSpec::kCount)
        problem.extents.set(spec.name, static_cast<int64_t>(value));
    } else if (spec.kind == ScalarSpec::kFlag) {
      fail(ErrorCode::kInvalidArgument, "{} is {}, but must be 0 or 1", spec.name, value);
    } else {
      fail(ErrorCode::kInvalidArgument, "{} is {}, but must be {}from {} to {}", spec.name, value,
           is_whole ? "" : "a whole number ", spec.lowest, spec.highest);
    }
  }
}

// The first tensor that is not broadcast gives the batch. Without one, they all do together.
void find_batch(Problem& problem) {
  std::array<int64_t, kMaxRank> joint;  // aligned to the end
  joint.fill(1);
  int rank = 0;
  bool found = false;
  for_each_tensor(problem, [&](const TensorSpec& spec, const Tensor& tensor) {
    const Pattern pattern(spec.shape);
    const int own = tensor.rank - pattern.rank;
    if (!spec.has(kBroadcast) && (own < 0 || (own > 0 && !pattern.has_batch))) {
      fail(ErrorCode::kInvalidArgument, "{} has {} dimensions, but its shape must be [{}]",
           spec.name, tensor.rank, spec.shape);
    }
    if (found || !pattern.has_batch || spec.has(kBroadcast)) return;
    found = !spec.has(kBroadcastBatch);
    rank = found ? own : std::max(rank, own);
    for (int d = 0; d < own; ++d) {
      int64_t& extent = joint[kMaxRank - own + d];
      if (found || extent == 1) extent = tensor.shape[d];
    }
  });
  problem.extents.set_batch(std::span(joint).last(rank));
}

// Each name gets its extent from the first term in which it is the only unknown.
void find_extents(Problem& problem) {
  for (bool found_more = true, has_open_terms = true; found_more && has_open_terms;) {
    found_more = has_open_terms = false;
    for_each_tensor(problem, [&](const TensorSpec& spec, const Tensor& tensor) {
      if (spec.has(kBroadcast)) return;
      const Pattern pattern(spec.shape);
      for (int d = 0; d < pattern.rank; ++d) {
        const Factors factors(pattern.terms[d], problem.extents);
        has_open_terms |= factors.unknown_count > 1;
        if (factors.unknown_count != 1) continue;
        const int64_t extent = tensor.shape[tensor.rank - pattern.rank + d];
        if (factors.known == 0 || extent % factors.known != 0) {
          fail(ErrorCode::kInvalidArgument,
               "{} has the shape {}, but its {} must be {}, a multiple of {}", spec.name,
               shape_of(tensor), extent, pattern.terms[d], factors.known);
        }
        problem.extents.set(factors.unknown, extent / factors.known);
        found_more = true;
      }
    });
  }
}

int32_t value_of(const Problem& problem, const Field& field, DType dtype) {
  const int role = find_tensor(*problem.operation, field.name);
  const int scalar = find_scalar(*problem.operation, field.name);
  if (field.kind == Field::kDType) return static_cast<int32_t>(dtype);
  if (field.kind == Field::kPrecision)
    return dtype == DType::kF32 ? static_cast<int32_t>(problem.precision) : 0;
  if (field.kind == Field::kOtherType && role >= 0)
    return static_cast<int32_t>(problem.tensors[role].dtype);
  if (const auto extent = problem.extents.find(field.name))
    return static_cast<int32_t>(std::min<int64_t>(*extent, std::numeric_limits<int32_t>::max()));
  if (scalar >= 0) return static_cast<int32_t>(problem.scalars[scalar]);
  if (field.kind == Field::kSwitch && role >= 0) return problem.tensors[role] ? 1 : 0;
  return field.usual;
}

Signature signature_of(const Problem& problem) {
  const std::span<const Field> fields = problem.operation->fields;
  DType dtype = DType::kF32;
  if (const auto typed = std::ranges::find(fields, Field::kDType, &Field::kind);
      typed != fields.end()) {
    dtype = problem.tensors[0] ? problem.tensors[0].dtype : static_cast<DType>(typed->usual);
  }
  Signature signature{problem.operation};
  bool is_empty = false;
  for (const Field& field : fields) {
    signature[field] = value_of(problem, field, dtype);
    is_empty |= field.kind == Field::kLength && signature[field] == 0;
  }
  for (const Field& field : fields) {
    if (is_empty && field.kind == Field::kLength) signature[field] = 0;
  }
  return signature;
}

// All of check_call() that needs no outputs.
Signature read_inputs(const Target& target, Problem& problem, bool with_shapes) {
  const Operation& operation = *problem.operation;
  check_presence(problem, /*of_outputs=*/false);
  for_each_tensor(problem, [&](const TensorSpec& spec, const Tensor& tensor) {
    check_dtype(problem, spec, tensor.dtype);
  });
  problem.extents = {};
  read_scalars(problem);
  if (!with_shapes) return {&operation};
  find_batch(problem);
  find_extents(problem);
  if (operation.checks_shapes) return {&operation};
  const Signature signature = signature_of(problem);
  validate(signature);
  if (operation.derive != nullptr) operation.derive(target, signature, problem.extents);
  return signature;
}

// Also expands the tensor along the dimensions that it is broadcast in.
void check_shape(const TensorSpec& spec, const Extents& extents, Tensor& tensor) {
  Tensor full = shaped(spec, extents, tensor.dtype);
  const int broadcast = spec.has(kBroadcast)        ? full.rank
                        : spec.has(kBroadcastBatch) ? full.rank - Pattern(spec.shape).rank
                                                    : 0;
  bool fits = broadcast > 0 ? tensor.rank <= full.rank : tensor.rank == full.rank;
  for (int d = 0, own = tensor.rank - full.rank; d < full.rank; ++d, ++own) {
    const int64_t extent = own >= 0 ? tensor.shape[own] : 1;
    fits = fits && extent >= 0 && (extent == full.shape[d] || (extent == 1 && d < broadcast));
    full.strides[d] = own >= 0 && extent == full.shape[d] ? tensor.strides[own] : 0;
  }
  if (!fits) {
    fail(ErrorCode::kInvalidArgument, "{} has the shape {}, but must {} {}, which is [{}]",
         spec.name, shape_of(tensor), broadcast > 0 ? "broadcast to" : "have", shape_of(full),
         spec.shape);
  }
  full.data = tensor.data;
  full.source = tensor.source;
  tensor = full;
}

void check_alignment(const TensorSpec& spec, const Tensor& tensor) {
  if (!spec.has(kAligned | kDense) || is_empty(tensor)) return;
  const Tensor dense = dense_tensor(nullptr, tensor.dtype, shape_of(tensor));
  bool fits = reinterpret_cast<uintptr_t>(tensor.data) % 16 == 0;
  for (int d = 0; d < tensor.rank; ++d) {
    const int64_t stride = tensor.strides[d];
    if (tensor.shape[d] == 1) continue;
    fits = fits && (spec.has(kDense) || d + 1 == tensor.rank
                        ? stride == dense.strides[d]
                        : stride >= 0 && stride % (16 / size_of(tensor.dtype)) == 0);
  }
  if (fits) return;
  fail(ErrorCode::kUnsupported, "{} has the strides {}, but {} multiples of 16 bytes: copy it",
       spec.name, std::span(tensor.strides.data(), tensor.rank),
       spec.has(kDense) ? "must be contiguous, and its address among the"
                        : "its last must be 1, and the others and its address non-negative");
}

// An output that may have any float dtype gets that of the first tensor that has one.
Tensor output_from(const Problem& read, const TensorSpec& spec) {
  const auto* first = std::ranges::find_if(read.tensors, is_float, &Tensor::dtype);
  const DType usual = first != read.tensors.end() ? first->dtype : DType::kF32;
  return shaped(spec, read.extents, only_dtype(read, spec).value_or(usual));
}

}  // namespace

int find_tensor(const Operation& operation, std::string_view name) {
  const auto found = std::ranges::find(operation.tensors, name, &TensorSpec::name);
  if (name.empty() || found == operation.tensors.end()) return -1;
  return static_cast<int>(found - operation.tensors.begin());
}

int find_scalar(const Operation& operation, std::string_view name) {
  const auto found = std::ranges::find(operation.scalars, name, &ScalarSpec::name);
  if (found == operation.scalars.end()) return -1;
  return static_cast<int>(found - operation.scalars.begin());
}

Signature check_call(const Target& target, Problem& problem) {
  const bool with_shapes = !problem.operation->checks_shapes;
  const Signature signature = read_inputs(target, problem, with_shapes);
  check_presence(problem, /*of_outputs=*/true);
  for_each_tensor(problem, [&](const TensorSpec& spec, Tensor& tensor) {
    if (with_shapes) check_shape(spec, problem.extents, tensor);
    check_alignment(spec, tensor);
  });
  return signature;
}

Tensor output_of(const Target& target, const Problem& problem, int role) {
  Problem read = problem;
  read_inputs(target, read, /*with_shapes=*/true);
  return output_from(read, problem.operation->tensors[role]);
}

void add_missing_outputs(const Target& target, Problem& problem) {
  for (int role = 0; role < std::ssize(problem.operation->tensors); ++role) {
    const TensorSpec& spec = problem.operation->tensors[role];
    if (problem.tensors[role] || !spec.has(kOutput) || !is_needed(problem, spec)) continue;
    problem.tensors[role] = output_of(target, problem, role);
    problem.tensors[role].data = kAnyAddress;
  }
}

Problem example_call(const Target& target, const Signature& signature, const Extents& extents,
                     std::initializer_list<std::string_view> optional) {
  constexpr int kSomeLength = 64;
  const Operation& operation = *signature.operation;
  Problem problem{.operation = &operation, .extents = extents};
  DType dtype = DType::kF32;
  for (const Field& field : operation.fields) {
    const int32_t value = signature[field];
    if (field.kind == Field::kDType) dtype = static_cast<DType>(value);
    if (field.kind == Field::kPrecision) problem.precision = static_cast<Precision>(value);
    if (field.kind == Field::kSize || field.kind == Field::kLength)
      problem.extents.set(field.name, value != 0 ? value : kSomeLength);
    if (const int scalar = find_scalar(operation, field.name); scalar >= 0)
      problem.scalars[scalar] = value;
  }
  for (const TensorSpec& spec : operation.tensors) {
    for (const std::string_view term : Pattern(spec.shape).terms) {
      while (Factors(term, problem.extents).unknown_count != 0)
        problem.extents.set(Factors(term, problem.extents).unknown, 1);
    }
  }
  if (operation.derive != nullptr) operation.derive(target, signature, problem.extents);

  const auto is_asked_for = [&](const TensorSpec& spec) {
    const auto field = std::ranges::find(operation.fields, spec.name, &Field::name);
    return std::ranges::count(optional, spec.name) != 0 ||
           (field != operation.fields.end() && signature[*field] != 0);
  };
  for (int role = 0; const TensorSpec& spec : operation.tensors) {
    Tensor& tensor = problem.tensors[role++];
    if (spec.name.empty() || (spec.has(kOptional) && !is_asked_for(spec)) ||
        std::ranges::count(optional, spec.replaced_by) != 0) {
      continue;
    }
    const auto field = std::ranges::find(operation.fields, spec.name, &Field::name);
    const bool is_typed = field != operation.fields.end() && field->kind == Field::kOtherType;
    tensor = shaped(spec, problem.extents,
                    is_typed ? static_cast<DType>(signature[*field])
                             : only_dtype(problem, spec).value_or(dtype));
    tensor.data = kAnyAddress;
  }
  return problem;
}

}  // namespace attnjit::templates
