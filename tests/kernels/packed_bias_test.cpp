// A bias that one call packs, and later calls read.
#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include "simulator/simulator.hpp"
#include "templates/check/tensors.hpp"
#include "templates/ops/attention/check/spec.hpp"

namespace attnjit::templates::attention {
namespace {

using Catch::Matchers::ContainsSubstring;

Problem problem_of(const Tensors& tensors) {
  Problem problem = tensors.test_case().problem;
  for (int role = 0; role < kRoles; ++role) {
    if (!tensors.has(role)) continue;
    problem.tensors[role] = tensors[role].placement().view(tensors[role].allocation().data());
  }
  return problem;
}

// Returns the bits of `out`.
Operand::Pages run(Executor& executor, const Problem& problem, Operand& out) {
  const size_t bytes = make_plan(executor.target(), problem, nullptr).workspace_bytes;
  const Allocation workspace(executor, bytes, 0);
  const Plan plan = make_plan(executor.target(), problem, workspace.data());
  out.poison();
  for (size_t i = 0; i < plan.launch_count; ++i) {
    executor.launch(generic_of(plan.launches[i]), plan.parameter(i));
  }
  out.download();
  return out.pages();
}

TEST_CASE("a bias that was packed earlier gives the same bits, and is not read again") {
  simulator::Simulator executor(find_target(GENERATE("gfx942", "gfx1201", "sm_90")));
  const auto [c, matrices] = GENERATE(table<Spec, int>(
      {{Spec{}, 2},
       {with_dtype({.dim = 48, .precision = Precision::kTF32}, DType::kF32), 2},
       {Spec{.batch = 2, .bias_spread = kBiasPerRow, .mask_spread = kPairMask}, 12}}));
  Tensors tensors(executor, make_case(c), 0);
  for (const Index& line : tensors.lines(kOut)) tensors[kOut].touch_line(line);
  Problem problem = problem_of(tensors);
  const Operand::Pages expected = run(executor, problem, tensors[kOut]);
  REQUIRE(tensors[kOut].written_in_pages() == tensors[kOut].placement().elements());

  const int elements = matrices * 64 * 64 + 32 * 32;  // as the Python package counts them
  const Allocation packed(executor, static_cast<size_t>(elements) * size_of(c.bias), 0);
  problem.tensors[kPackedBias] = {packed.data(), c.bias, 1, {elements}, {1}};
  problem.scalars[kPackOnly] = 1;
  run(executor, problem, tensors[kOut]);
  CHECK(tensors[kOut].written_in_pages() == 0);

  tensors[kBias].poison_everywhere();
  problem.scalars[kPackOnly] = 0;
  CHECK(run(executor, problem, tensors[kOut]) == expected);
}

TEST_CASE("a packed bias that the kernels cannot use is refused") {
  simulator::Simulator executor(find_target("gfx942"));
  const auto plan = [&](const Spec& c, const Tensor& packed) {
    const Tensors tensors(executor, make_case(c), 0);
    Problem problem = problem_of(tensors);
    problem.tensors[kPackedBias] = packed;
    problem.scalars[kPackOnly] = 1;
    make_plan(executor.target(), problem, nullptr);
  };
  alignas(16) char memory[16];
  const Tensor fitting{memory, DType::kBF16, 1, {9216}, {1}};
  CHECK_NOTHROW(plan({}, fitting));
  for (const Tensor& packed : {Tensor{memory, DType::kBF16, 1, {9215}, {1}},
                               {memory, DType::kF16, 1, {9216}, {1}},
                               {memory, DType::kBF16, 1, {9216}, {2}},
                               {memory + 8, DType::kBF16, 1, {9216}, {1}}}) {
    CHECK_THROWS_WITH(plan({}, packed), ContainsSubstring("at least 9216 bf16 elements"));
  }
  CHECK_THROWS_WITH(plan({}, {}), ContainsSubstring("a packed bias needs"));
  CHECK_THROWS_WITH(plan({.bias = DType::kNone}, fitting), ContainsSubstring("needs bias"));
  CHECK_THROWS_WITH(plan({.backward = true}, fitting), ContainsSubstring("a forward pass"));
}

}  // namespace
}  // namespace attnjit::templates::attention
