// Schemas, long plans and tuning spaces, as every operation has them.

#include <algorithm>
#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include "selftest/catalogue.hpp"
#include "support/error.hpp"
#include "templates/check/trial.hpp"
#include "templates/ops/channel_affine/kernels/args.hpp"
#include "templates/ops/transition/transition.hpp"
#include "templates/ops/triangle_attention/triangle_attention.hpp"
#include "templates/ops/trimul/trimul.hpp"
#include "templates/stack.hpp"

namespace attnjit::templates::plans {
namespace {

using Catch::Matchers::ContainsSubstring;
using Shape = std::vector<int64_t>;
using AffineArgs = kernels::channel_affine::Args;

const Target& mi300() { return find_target("gfx942"); }
void* address(uintptr_t source) { return reinterpret_cast<void*>((source + 1) << 32); }

harness::Case stack_case(int blocks, int layers, const Operation& operation = stack::kOperation) {
  harness::Case c{.problem = {&operation}};
  for (const Shape& shape : stack::shapes(mi300(), blocks, layers)) {
    harness::Index index = {1, 1, 1, 1, 1, 1};
    std::ranges::copy(shape, index.end() - shape.size());
    c.tensors.push_back(harness::dense(DType::kF32, index));
    c.tensors.back().axes = 0b111111 << (index.size() - shape.size()) & 0b111111;
  }
  return c;
}

Plan stack_plan(int blocks, int layers) {
  Problem problem{&stack::kOperation};
  for (int role = 0; const Shape& shape : stack::shapes(mi300(), blocks, layers)) {
    problem.tensors[role] = dense_tensor(address(role), DType::kF32, shape);
    ++role;
  }
  return make_plan(mi300(), problem, address(kWorkspace));
}

TEST_CASE("a plan holds a stack of other operations' calls, in the workspace of one block") {
  const Plan plan = stack_plan(24, 14);
  REQUIRE(plan.variants().size() == 24 * 16);
  CHECK(plan.signature.operation == &stack::kOperation);
  CHECK(plan.outputs == 1U << stack::kOut);
  CHECK(plan.workspace_bytes == stack_plan(1, 1).workspace_bytes);

  // The kernels are those of a call of channel_affine alone, and of attention.
  const auto distinct = plan.distinct_variants();
  REQUIRE(distinct.size() == 3);
  CHECK(distinct[0] ==
        variants_for(mi300(), parse_signature("operation=channel_affine channels=32"))[0]);
  CHECK(distinct[2].signature.operation == &attention::kOperation);

  for (size_t block = 0; block < 24; ++block) {
    const auto first = plan.parameter(block * 16).as<AffineArgs>();
    CHECK(first.weight == static_cast<float*>(address(stack::kWeights)) + block * 14 * 32);
    CHECK(first.x == address(block == 0 ? stack::kX : stack::kOut));
    CHECK(first.out == address(kWorkspace));
  }
  CHECK_NOTHROW(check_relocation(mi300(), stack_case(24, 14), 0));
  CHECK_THROWS_WITH(stack_plan(1100, 14), ContainsSubstring("more than 16384 launches"));
}

TEST_CASE("a plan that loses track of a pointer, or writes to an input, is found out") {
  Operation faulty = stack::kOperation;
  faulty.plan = [](const Target& target, const Problem& problem, Plan& plan) {
    Tensor x = problem.tensors[stack::kX];
    x.source = kWorkspace;
    const Tensor weight = selected(selected(problem.tensors[stack::kWeights], 0, 0), 0, 0);
    plan.call(target,
              {&find_operation("channel_affine"), {x, weight, {}, problem.tensors[stack::kOut]}});
  };
  CHECK_THROWS_WITH(check_relocation(mi300(), stack_case(1, 1, faulty), 0),
                    ContainsSubstring("byte 0 of launch 0"));
  faulty.plan = [](const Target& target, const Problem& problem, Plan& plan) {
    const Tensor& x = problem.tensors[stack::kX];
    const Tensor weight = selected(selected(problem.tensors[stack::kWeights], 0, 0), 0, 0);
    plan.call(target, {&find_operation("channel_affine"), {x, weight, {}, x}});
  };
  CHECK_THROWS_WITH(dry_plan(mi300(), stack_case(1, 1, faulty), 0),
                    ContainsSubstring("write to its input x"));
}

TEST_CASE("a repeated forward pass is the first with another bias, and follows its tensors") {
  Operation twice = stack::kOperation;
  twice.plan = [](const Target& target, const Problem& problem, Plan& plan) {
    const auto& t = problem.tensors;
    Problem attend{&attention::kOperation, {t[stack::kX], t[stack::kX], t[stack::kX]}};
    attend.tensors[attention::kOut] = t[stack::kOut];
    attend.tensors[attention::kPackedBias] = selected(t[stack::kPackedBias], 0, 0);
    plan.call(target, attend);
    attention::repeat_forward(plan, 1, selected(t[stack::kPackedBias], 0, 1));
  };
  const harness::Case c = stack_case(2, 1, twice);
  const Plan plan = dry_plan(mi300(), c, 0);
  REQUIRE(plan.variants().size() == 3);
  CHECK(plan.variants()[2] == plan.variants()[1]);
  const auto first = plan.parameter(1).as<attention::Args>(),
             second = plan.parameter(2).as<attention::Args>();
  CHECK(second.packed_mask.by_query == first.packed_mask.by_query);
  CHECK(second.packed_bias.by_query == static_cast<float*>(first.packed_bias.by_query) +
                                           c.tensors[stack::kPackedBias].elements() / 2);
  CHECK_NOTHROW(check_relocation(mi300(), c, 0));
}

TEST_CASE("what prewarm compiles for a call's signature is all that the call launches") {
  for (const char* name : {"gfx942", "gfx1201", "sm_90"}) {
    const Target& target = find_target(name);
    for (harness::Case& c : selftest::cases(harness::Tier::kDefault)) {
      INFO(name << " " << c.name);
      const Plan plan = dry_plan(target, c, 0);
      if (plan.variants().empty()) continue;
      const auto prewarmed = variants_for(target, parse_signature(to_string(plan.signature)));
      // Prewarm does not know which product of the target the job will get.
      for (const int compute_units : {c.problem.compute_units, 20, 114, 228}) {
        INFO(compute_units << " compute units");
        c.problem.compute_units = compute_units;
        for (const Variant& variant : dry_plan(target, c, 0).distinct_variants())
          REQUIRE(std::ranges::count(prewarmed, variant) == 1);
      }
    }
  }
}

TEST_CASE("the size of a call's workspace depends on no address") {
  for (const harness::Case& c : selftest::cases(harness::Tier::kSmall)) {
    INFO(c.name);
    harness::Case moved = c;
    for (size_t role = 0; role < c.tensors.size(); ++role) {
      if (!c.problem.operation->tensors[role].has(TensorSpec::kAligned | TensorSpec::kDense))
        ++moved.tensors[role].origin;
    }
    REQUIRE(dry_plan(mi300(), moved, 0).workspace_bytes == dry_plan(mi300(), c, 0).workspace_bytes);
  }
}

// A product whose operands may share a batch, with a head count that no shape gives.
constexpr TensorSpec kProductTensors[] = {
    {"a", "... m heads*dim", TensorSpec::kBroadcastBatch},
    {"b", "... heads*dim n", TensorSpec::kBroadcastBatch, "a"},
    {"rows", "m", TensorSpec::kOptional, "int32"},
    {"out", "... m 2*n dim", TensorSpec::kOutput, "fp32"}};
constexpr ScalarSpec kProductScalars[] = {{"heads", ScalarSpec::kCount, 1}};
constexpr Field kProductFields[] = {size_field("dim", 0, 64, 8), switch_field("rows", 4),
                                    dtype_field(8)};
constexpr Operation kSomeProduct = {
    "product", kProductTensors, kProductScalars, {}, kProductFields};

Problem product_of(const Shape& a, const Shape& b, double heads) {
  return {&kSomeProduct,
          {dense_tensor(nullptr, DType::kF16, a), dense_tensor(nullptr, DType::kF16, b)},
          {heads}};
}

TEST_CASE("a schema gives a call's outputs and signature, and expands what is broadcast") {
  Problem problem = product_of({5, 1, 7, 48}, {3, 48, 9}, 2);
  add_missing_outputs(mi300(), problem);
  CHECK(std::ranges::equal(shape_of(problem.tensors[3]), Shape{5, 3, 7, 18, 24}));
  CHECK(problem.tensors[3].dtype == DType::kF32);
  problem.tensors[2] = dense_tensor(nullptr, DType::kI32, Shape{7});
  CHECK(to_string(check_call(mi300(), problem)) == "operation=product dim=24 rows=1 dtype=fp16");
  const Tensor& b = problem.tensors[1];
  CHECK(std::ranges::equal(shape_of(b), Shape{5, 3, 48, 9}));
  CHECK(std::ranges::equal(std::span(b.strides).first(4), Shape{0, 432, 9, 1}));
}

TEST_CASE("a call that does not fit its schema is refused by name") {
  const auto refused = [](Problem problem, const char* cause) {
    CHECK_THROWS_WITH((add_missing_outputs(mi300(), problem), check_call(mi300(), problem)),
                      ContainsSubstring(cause));
  };
  refused(product_of({7, 48}, {48, 9}, 5), "its 48 must be heads*dim, a multiple of 5");
  refused(product_of({7, 48}, {48, 9}, 4), "dim is 12, but must be a multiple of 8 up to 64");
  refused(product_of({7, 48}, {48, 9}, 1.5), "heads is 1.5, but must be a whole number");
  refused(product_of({7, 48}, {1, 9}, 0), "b has the shape [1, 9], but must have [48, 9]");
  refused(product_of({2, 7, 48}, {3, 48, 9}, 0), "b has the shape [3, 48, 9], but must broadcast");
  refused(product_of({48}, {48, 9}, 0), "a has 1 dimensions");
  refused(product_of({1, 1, 1, 1, 1, 1, 7, 48}, {48, 9}, 0), "out would have 9 dimensions");
  Problem problem = product_of({7, 48}, {48, 9}, 0);
  problem.tensors[2] = dense_tensor(nullptr, DType::kF32, Shape{7});
  refused(problem, "the dtype of rows is fp32, but must be int32");
  problem.tensors[1] = {};
  refused(problem, "b is missing");
}

TEST_CASE("each kernel reads the tiles of its own space, also as the last release stored them") {
  const auto main_kernel = [](const char* line) {
    return variants_for(mi300(), parse_signature(line))[0];
  };
  const Variant layer = main_kernel("operation=transition channels=128 hidden=512");
  CHECK(to_string(layer.tile) == "w4b3");
  CHECK(parse_tile(*layer.tile.space, "w4g1r1t1k1s1b3") == layer.tile);
  for (const char* text : {"w4b2", "w4b2p2", "w8b1h3f1v8"})
    CHECK(to_string(parse_tile(*layer.tile.space, text).value_or(Tile{})) == text);
  CHECK(!parse_tile(*layer.tile.space, "w4p2"));
  CHECK(!parse_tile(*layer.tile.space, "w4g1r2t1k1s1b2"));

  Variant example = main_kernel("operation=channel_affine channels=8");
  std::string all;
  for (const Tile& tile : tile_candidates(example)) all += to_string(tile) + " ";
  CHECK(all == "w4i4 w2i1 w2i4 w4i1 ");
  example.tile = parse_tile(*example.tile.space, "w3i1").value_or(Tile{});
  CHECK((example.tile != Tile{} && !tile_fits(example)));
}

// How often each half of a panel is written.
struct Halves {
  void add(const kernels::pair::Route& route, int rows, int columns) {
    for (int r = 0; r < kernels::round_up(rows, 64) / 32; ++r) {
      for (int c = 0; c < columns / 64; ++c)
        ++counts.at(route.first + r / 2 * route.even + r % 2 * route.odd + c * route.column);
    }
  }
  bool are_each_written_once() const { return std::ranges::count(counts, 1) == std::ssize(counts); }

  std::vector<int> counts;
};

TEST_CASE("a layer's weights fill its panels, and no two share a place") {
  for (const int c : {64, 128, 256}) {
    for (const int h : {64, 128, 256}) {
      const kernels::trimul::WeightLayout multiplying{c, h};
      Halves halves{std::vector<int>(size_t{2} * multiplying.panels())};
      for (int m = 0; m < 6; ++m) halves.add(multiplying.route(m), m < 4 ? h : c, m < 5 ? c : h);
      CHECK(halves.are_each_written_once());

      const kernels::triangle_attention::WeightLayout attending{c, h};
      halves = {std::vector<int>(size_t{2} * attending.panels())};
      for (int m = 0; m < 6; ++m)
        halves.add(attending.route(m), m == 3 ? 4 : m < 5 ? h : c, m < 5 ? c : h);
      CHECK(halves.are_each_written_once());

      const kernels::transition::WeightLayout transiting{c, 3 * h};
      halves = {std::vector<int>(size_t{2} * transiting.panels())};
      for (int pass = 0; pass < transiting.passes(); ++pass) {
        for (int m = 0; m < 3; ++m)
          halves.add(transiting.route(pass, m), m < 2 ? 3 * h : std::min(c, 128),
                     m < 2 ? c : 3 * h);
      }
      CHECK(halves.are_each_written_once());
    }
  }
}

}  // namespace
}  // namespace attnjit::templates::plans
