#include "templates/check/plain_case.hpp"

#include <fmt/ranges.h>

#include "support/error.hpp"

namespace attnjit::harness {
namespace {

using templates::Problem;

// The problem as its planner gets it, with no memory.
Problem problem_of(const PlainCase& plain) {
  const templates::Operation& operation = templates::find_operation(plain.operation);
  Problem problem{.operation = &operation, .precision = plain.precision};
  DType usual = DType::kNone;
  for (int role = 0; role < std::ssize(operation.tensors); ++role) {
    const templates::TensorSpec& spec = operation.tensors[role];
    const std::string name(spec.name);
    if (!plain.shapes.contains(name)) continue;
    const int like = find_tensor(operation, spec.dtype);
    DType dtype = usual != DType::kNone ? usual : DType::kF32;
    if (spec.dtype != "float" && spec.dtype != "mask")
      dtype = like >= 0 ? problem.tensors[like].dtype : templates::parse_dtype(spec.dtype);
    if (plain.dtypes.contains(name)) dtype = plain.dtypes.at(name);
    if (usual == DType::kNone && is_float(dtype)) usual = dtype;
    problem.tensors[role] = dense_tensor(nullptr, dtype, plain.shapes.at(name));
  }
  for (const auto& [name, shape] : plain.shapes) {
    if (find_tensor(operation, name) < 0) fail(ErrorCode::kInternal, "{} is no tensor", name);
  }
  for (const auto& [name, value] : plain.scalars)
    problem.scalars.at(find_scalar(operation, name)) = value;
  add_missing_outputs(templates::targets().front(), problem);
  for (const auto& [name, dtype] : plain.dtypes)
    problem.tensors.at(find_tensor(operation, name)).dtype = dtype;
  return problem;
}

Placement place_whole(const templates::Tensor& tensor, bool written) {
  if (!tensor) return {};
  if (tensor.rank > kAxes) fail(ErrorCode::kInternal, "a case's tensor has too many dimensions");
  Index shape;
  shape.fill(1);
  std::ranges::copy(shape_of(tensor), shape.end() - tensor.rank);
  Placement placement = dense(tensor.dtype, shape);
  placement.axes = ((1 << tensor.rank) - 1) << (kAxes - tensor.rank);
  placement.whole = true;
  if (written) placement.written_in = 0;
  return placement;
}

// Calls visit(role, name) for each input.
template <typename Visit>
void for_each_input(const Case& c, const Visit& visit) {
  for (int role = 0; role < std::ssize(c.tensors); ++role) {
    if (c.tensors[role] && c.tensors[role].written_in < 0)
      visit(role, std::string(c.name_of(role)));
  }
}

void fill_inputs(const PlainCase& plain, Tensors& tensors) {
  const Case& c = tensors.test_case();
  Random random(c.seed);
  NamedValues values;
  for_each_input(c, [&](int role, const std::string& name) {
    for (double& value : values[name] = Line(c.tensors[role].elements())) value = random.normal();
  });
  if (plain.adjust) plain.adjust(values);
  for_each_input(c, [&](int role, const std::string& name) {
    const int64_t columns = c.tensors[role].shape[kColumn];
    const std::vector<float> all(values[name].begin(), values[name].end());
    for (int64_t first = 0; const Index& line : tensors.lines(role))
      tensors[role].write_line(
          line, std::span(all).subspan(std::exchange(first, first + columns), columns));
  });
}

Reference expected_outputs(const PlainCase& plain, const Tensors& tensors) {
  const Case& c = tensors.test_case();
  NamedValues inputs;
  for_each_input(c, [&](int role, const std::string& name) {
    Line& all = inputs[name];
    for (const Index& line : tensors.lines(role))
      std::ranges::copy(tensors[role].read_line(line), std::back_inserter(all));
  });
  Problem problem = problem_of(plain);
  check_call(templates::targets().front(), problem);
  NamedValues outputs = plain.reference(problem, inputs);
  Reference reference(c.tensors.size());
  for (int role = 0; role < std::ssize(c.tensors); ++role) {
    if (!c.tensors[role] || c.tensors[role].written_in < 0) continue;
    Line& values = outputs[std::string(c.name_of(role))];
    if (std::ssize(values) != c.tensors[role].elements())
      fail(ErrorCode::kInternal, "the reference of {} has another size", c.name_of(role));
    reference[role] = {std::move(values), Line(tensors.lines(role).size()), plain.bound};
  }
  return reference;
}

}  // namespace

Case PlainCase::make() const {
  const Problem problem = problem_of(*this);
  Case c{.name = name,
         .description = fmt::format("{} of {}", operation, shapes),
         .problem = {.operation = problem.operation,
                     .scalars = problem.scalars,
                     .precision = precision},
         .flops = {flops},
         .fill = [plain = *this](Tensors& tensors) { fill_inputs(plain, tensors); },
         .reference = [plain = *this](const Tensors& t) { return expected_outputs(plain, t); }};
  for (size_t role = 0; const templates::TensorSpec& spec : problem.operation->tensors)
    c.tensors.push_back(
        place_whole(problem.tensors[role++], spec.has(templates::TensorSpec::kOutput)));
  return c;
}

}  // namespace attnjit::harness
