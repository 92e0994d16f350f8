// A bias or weights that one call packs, and later calls read.
#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include "selftest/catalogue.hpp"
#include "simulator/simulator.hpp"
#include "templates/check/plain_case.hpp"
#include "templates/check/tensors.hpp"
#include "templates/ops/attention/check/spec.hpp"
#include "templates/ops/pair_bias/pair_bias.hpp"

namespace attnjit::templates::attention {
namespace {

using Catch::Matchers::ContainsSubstring;

Problem problem_of(const Tensors& tensors) {
  Problem problem = tensors.test_case().problem;
  for (int role = 0; role < kMaxTensors; ++role) {
    if (!tensors.has(role)) continue;
    problem.tensors[role] = tensors[role].placement().view(tensors[role].allocation().data());
  }
  return problem;
}

void launch(Executor& executor, const Problem& problem) {
  const size_t bytes = make_plan(executor.target(), problem, nullptr).workspace_bytes;
  const Allocation workspace(executor, bytes, 0);
  const Plan plan = make_plan(executor.target(), problem, workspace.data());
  for (size_t i = 0; i < plan.variants().size(); ++i) {
    executor.launch(generic_of(plan.variants()[i]), plan.parameter(i));
  }
}

// Returns the bits of `out`.
Operand::Pages run(Executor& executor, const Problem& problem, Operand& out) {
  out.poison();
  launch(executor, problem);
  out.download();
  return out.pages();
}

// Runs the case, and then again with the packed form in place of the inputs that it replaces.
void check_packed_run(Executor& executor, const Case& c, std::string_view packed_name) {
  const Operation& operation = *c.problem.operation;
  const int out = find_tensor(operation, "out"), packed = find_tensor(operation, packed_name);
  Tensors tensors(executor, c, 0);
  Problem problem = problem_of(tensors);
  const Operand::Pages expected = run(executor, problem, tensors[out]);
  REQUIRE(tensors[out].written_in_pages() == tensors[out].placement().elements());

  Problem packing{operation.packing};
  for (int role = 0; role < std::ssize(operation.tensors); ++role) {
    if (!tensors.has(role) || operation.tensors[role].replaced_by != packed_name) continue;
    packing.tensors[find_tensor(*operation.packing, operation.tensors[role].name)] =
        std::exchange(problem.tensors[role], {});
  }
  const int written = find_tensor(*operation.packing, packed_name);
  Tensor form = output_of(executor.target(), packing, written);
  // It ends where the memory does, and is aligned no more than it must be.
  const Allocation memory(executor, 16 + form.shape[0] * form.strides[0] * size_of(form.dtype), 0);
  form.data = memory.data() + 16;
  packing.tensors[written] = problem.tensors[packed] = form;
  run(executor, packing, tensors[out]);
  CHECK(tensors[out].written_in_pages() == 0);

  for (int role = 0; role < std::ssize(operation.tensors); ++role) {
    if (tensors.has(role) && !problem.tensors[role]) tensors[role].poison_everywhere();
  }
  CHECK((run(executor, problem, tensors[out]) == expected));
}

TEST_CASE("a bias that was packed earlier gives the same bits, and is not read again") {
  simulator::Simulator executor(find_target(GENERATE("gfx942", "gfx1201", "sm_90")));
  const Spec c =
      GENERATE(Spec{}, with_dtype({.dim = 48, .precision = Precision::kTF32}, DType::kF32),
               Spec{.batch = 2, .bias_spread = kBiasPerRow, .mask_spread = kPairMask});
  check_packed_run(executor, make_case(c), "packed_bias");
}

// A call whose bias is packed takes the usual pass.
TEST_CASE("Hopper's staged pass gives the bits of the usual one") {
  simulator::Simulator executor(find_target("sm_90"));
  const Spec c{.rows = kManyRows,
               .heads = 1,
               .queries = 70,
               .keys = 150,
               .masking = GENERATE(Masking::kPaddedTokens, Masking::kFullRows)};
  check_packed_run(executor, make_case(c), "packed_bias");
}

TEST_CASE("weights that were packed earlier give the same bits, and are not read again") {
  simulator::Simulator executor(find_target(GENERATE("gfx942", "sm_90")));
  int count = 0;
  for (const Case& c : selftest::cases(Tier::kSmall)) {
    if (!c.name.ends_with("/tokens/17")) continue;
    INFO(c.name);
    check_packed_run(executor, c, "packed_weights");
    ++count;
  }
  CHECK(count == 3);
}

TEST_CASE("pair_bias writes each block's packed bias as pack_bias would from its plain one") {
  simulator::Simulator executor(find_target(GENERATE("gfx942", "gfx1201", "sm_90")));
  constexpr int kBlocks = 2, kEntries = 2, kHeads = 3, kTokens = 33;
  const PlainCase plain = {
      .operation = "pair_bias",
      .shapes = {{"z", {kEntries, kTokens, kTokens, 64}}, {"weight", {kBlocks, kHeads, 64}}}};
  Tensors tensors(executor, plain.make(), 0);
  Operand& out = tensors[pair_bias::kOut];
  Problem problem = problem_of(tensors);
  const Tensor biases = std::exchange(problem.tensors[pair_bias::kOut], {});
  const Tensor form = output_of(executor.target(), problem, pair_bias::kPackedBias);
  const auto packed_by = [&](const std::function<void(const Tensor&)>& write) {
    std::vector<std::byte> bytes(form.shape[0] * form.strides[0] * sizeof(float));
    Allocation memory(executor, bytes.size(), 0);
    memory.fill(bytes);
    write(dense_tensor(memory.data(), form.dtype, shape_of(form)));
    executor.download(bytes.data(), memory.data(), bytes.size());
    return bytes;
  };

  const auto directly = packed_by([&](const Tensor& packed) {
    problem.tensors[pair_bias::kPackedBias] = packed;
    launch(executor, problem);
  });
  run(executor, problem_of(tensors), out);
  const auto afterwards = packed_by([&](const Tensor& packed) {
    for (int block = 0; block < kBlocks; ++block) {
      launch(executor, {&kPackBias,
                        {selected(biases, 0, block), selected(selected(packed, 0, block), 1, 0)}});
    }
  });
  CHECK((directly == afterwards));
}

TEST_CASE("a packed bias that the kernels cannot use is refused") {
  simulator::Simulator executor(find_target("gfx942"));
  const auto plan = [&](const Spec& c, const Tensor& packed, bool with_bias = false) {
    const Tensors tensors(executor, make_case(c), 0);
    Problem problem = problem_of(tensors);
    problem.tensors[kPackedBias] = packed;
    if (!with_bias) problem.tensors[kBias] = problem.tensors[kGradBias] = {};
    make_plan(executor.target(), problem, nullptr);
  };
  // Two heads of 64 x 64 with their padding, and a step of 32 x 32 past them.
  alignas(16) char memory[16];
  const auto vectors = [&](int64_t heads, int64_t room, int64_t stride = 1, int offset = 0) {
    return Tensor{memory + offset, DType::kBF16, 2, {heads, room}, {room * stride, stride}};
  };
  CHECK_NOTHROW(plan({}, vectors(2, 4608)));
  CHECK_THROWS_WITH(plan({}, vectors(2, 4600)), ContainsSubstring("ends it in 4608"));
  CHECK_THROWS_WITH(plan({}, vectors(4, 4352)), ContainsSubstring("does not fit"));
  CHECK_THROWS_WITH(plan({}, vectors(2, 4608, 2)), ContainsSubstring("contiguous"));
  CHECK_THROWS_WITH(plan({}, vectors(2, 4608, 1, 8)), ContainsSubstring("16 bytes"));
  CHECK_THROWS_WITH(plan({}, vectors(2, 4608), true), ContainsSubstring("the place of bias"));
  CHECK_THROWS_WITH(plan({.backward = true}, vectors(2, 4608)),
                    ContainsSubstring("a forward pass"));
}

}  // namespace
}  // namespace attnjit::templates::attention
