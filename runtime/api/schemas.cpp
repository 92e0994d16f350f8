// What the operations take: schemas, and questions about a call that need no data.
#include <attnjit/attnjit.h>

#include <cmath>

#include "boundary.hpp"
#include "tensors.hpp"

using namespace attnjit;
using namespace attnjit::runtime;

namespace {

static_assert(ATTNJIT_MAX_RANK == templates::kMaxRank);

struct Description {
  std::string name, json;
};

// Never destroyed, since the caller may hold its texts at exit.
const std::vector<Description>& descriptions() {
  static const auto* const all = [] {
    auto* list = new std::vector<Description>;
    for (const templates::Operation* operation : templates::all_operations())
      list->push_back({std::string(operation->name), schema_text(*operation)});
    return list;
  }();
  return *all;
}

void set_size(templates::Signature& signature, const attnjit_scalar& size) {
  using templates::Field;
  const std::string_view name = required(size.name, "a name");
  const auto fields = signature.operation->fields;
  const auto field = std::ranges::find(fields, name, &Field::name);
  if (field == fields.end() || (field->kind != Field::kSize && field->kind != Field::kLength)) {
    fail(ErrorCode::kInvalidArgument, "{} has no limit named '{}'", signature.operation->name,
         name);
  }
  if (size.value != std::floor(size.value))
    fail(ErrorCode::kInvalidArgument, "{} is {}, but must be a whole number", name, size.value);
  signature[*field] = static_cast<int32_t>(std::clamp<double>(size.value, INT32_MIN, INT32_MAX));
}

}  // namespace

const char* attnjit_operation_name(size_t index) {
  const char* name = nullptr;
  guarded([&] {
    if (index < descriptions().size()) name = descriptions()[index].name.c_str();
  });
  return name;
}

attnjit_status attnjit_schema(const char* operation, const char** json) {
  return guarded([&] {
    const std::string_view name = templates::find_operation(required(operation, "operation")).name;
    *required(json, "json") =
        std::ranges::find(descriptions(), name, &Description::name)->json.c_str();
  });
}

attnjit_status attnjit_supports(const attnjit_call* call, const char* target) {
  return guarded([&] {
    templates::Problem problem;
    const GivenCall given = given_call(call);
    const templates::Target& found = read_question(given, target, problem);
    add_missing_outputs(found, problem);
    make_plan(found, problem, nullptr);
  });
}

attnjit_status attnjit_supports_sizes(const char* operation, const attnjit_scalar* sizes,
                                      size_t size_count) {
  return guarded([&] {
    templates::Signature signature =
        usual_signature(templates::find_operation(required(operation, "operation")));
    for (const templates::Field& field : signature.operation->fields) {
      if (field.kind == templates::Field::kLength) signature[field] = 1;
      if (field.kind == templates::Field::kPrecision)
        signature[field] = static_cast<int32_t>(templates::Precision::kTF32);
    }
    for (size_t i = 0; i < size_count; ++i) set_size(signature, required(sizes, "sizes")[i]);
    validate(signature);
  });
}

attnjit_status attnjit_output_shape(const attnjit_call* call, const char* target,
                                    const char* output, attnjit_shape* shape) {
  return guarded([&] {
    templates::Problem problem;
    const GivenCall given = given_call(call);
    const templates::Target& found = read_question(given, target, problem);
    const templates::Operation& operation = *problem.operation;
    const int role = find_tensor(operation, required(output, "output"));
    if (role < 0 || !operation.tensors[role].has(templates::TensorSpec::kOutput))
      fail(ErrorCode::kInvalidArgument, "{} has no output named '{}'", operation.name, output);
    const templates::Tensor tensor = output_of(found, problem, role);
    *required(shape, "shape") = {dlpack_type(tensor.dtype), tensor.rank};
    std::ranges::copy(shape_of(tensor), shape->extents);
  });
}
