// Selftest must fail for each kind of wrong result. Here correct kernels run, and are then spoiled.
#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <cmath>
#include <functional>
#include <set>

#include "selftest/catalogue.hpp"
#include "simulator/simulator.hpp"
#include "templates/check/numbers.hpp"
#include "templates/check/trial.hpp"
#include "templates/ops/attention/check/spec.hpp"

namespace attnjit::templates::attention {
namespace {

using Catch::Matchers::ContainsSubstring;
using kernels::View;

// Calls `spoil` before every download that follows a launch, with the number of earlier calls.
class Saboteur final : public Executor {
 public:
  using Spoil = std::function<void(const Args&, int run)>;
  explicit Saboteur(Spoil spoil) : spoil_(std::move(spoil)) {}

  const templates::Target& target() const override { return simulator_.target(); }
  std::byte* allocate(size_t bytes) override { return simulator_.allocate(bytes); }
  void release(std::byte* memory) noexcept override { simulator_.release(memory); }
  void upload(std::byte* to, const std::byte* from, size_t bytes) override {
    simulator_.upload(to, from, bytes);
  }
  void download(std::byte* to, const std::byte* from, size_t bytes) override {
    if (launched_) spoil_(*launched_, runs_++);
    launched_.reset();
    simulator_.download(to, from, bytes);
  }
  void launch(const Variant& variant, Parameter args) override {
    simulator_.launch(variant, args);
    launched_ = args.as<Args>();
  }

 private:
  simulator::Simulator simulator_{templates::find_target("gfx942")};
  Spoil spoil_;
  std::optional<Args> launched_;
  int runs_ = 0;
};

std::string failures(const Spec& c, const Saboteur::Spoil& spoil,
                     Lengths lengths = Lengths::kGeneric) {
  Saboteur saboteur(spoil);
  std::string all;
  for (const std::string& failure :
       run_case(saboteur, make_case(c), lengths, /*guards=*/true).failures) {
    all += failure + "\n";
  }
  return all;
}

uint16_t* words(const View& view) { return static_cast<uint16_t*>(view.data); }

void scale(const View& view, int count, float factor) {
  for (int i = 0; view.data != nullptr && i < count; ++i) {
    auto* element = reinterpret_cast<std::byte*>(words(view) + i);
    encode(DType::kBF16, decode(DType::kBF16, element) * factor, element);
  }
}

constexpr int kElements = 3 * 2 * 40 * 32;  // of q and the like in the default case

TEST_CASE("an output that is 1% too large fails, and an untouched one passes") {
  CHECK(failures({}, [](const Args&, int) {}).empty());
  CHECK_THAT(failures({}, [](const Args& a, int) { scale(a.out, kElements, 1.01F); }),
             ContainsSubstring("out has a relative error"));
}

TEST_CASE("one wrong query fails even where the whole tensor is within its bound") {
  const Spec c{.rows = 15, .queries = 200, .mask = DType::kNone};
  CHECK_THAT(failures(c, [](const Args& a, int) { scale(a.out, 32, 1.12F); }),
             ContainsSubstring("times the bound at row 0.0.0, head 0, position 0"));
}

TEST_CASE("each all-zero gradient fails, however small the right one is") {
  const Spec c{.gate = true, .backward = true, .gradient_size = 1e-12F};
  for (const auto& [view, name] : {std::pair{&Args::grad_q, "grad_q"},
                                   {&Args::grad_k, "grad_k"},
                                   {&Args::grad_v, "grad_v"},
                                   {&Args::grad_gate, "grad_gate"},
                                   {&Args::grad_bias, "grad_bias"}}) {
    const int count = view == &Args::grad_bias ? 2 * 40 * 40 : kElements;
    CHECK_THAT(failures(c, [&](const Args& a, int) { scale(a.*view, count, 0); }),
               ContainsSubstring(name + std::string(" has a relative error of 1.00e+00")));
  }
}

TEST_CASE("a write before, after or between the elements of an output fails") {
  CHECK_THAT(failures({}, [](const Args& a, int) { words(a.out)[-1] = 0; }),
             ContainsSubstring("out was overrun"));
  CHECK_THAT(failures({}, [](const Args& a, int) { words(a.out)[kElements] = 0; }),
             ContainsSubstring("out was overrun"));
  CHECK_THAT(failures({.layout = Layout::kFused}, [](const Args& a, int) { words(a.out)[64] = 0; }),
             ContainsSubstring("places were written"));
}

TEST_CASE("a write to an input or after the workspace fails") {
  CHECK_THAT(failures({}, [](const Args& a, int) { words(a.k)[5] ^= 1; }),
             ContainsSubstring("the input k was changed"));
  const size_t size = dry_plan(templates::find_target("gfx942"), make_case({}), 0).workspace_bytes;
  const auto overrun = [&](const Args& a, int) {
    static_cast<char*>(a.packed_bias.by_query)[size + 256] = 0;
  };
  CHECK_THAT(failures({}, overrun), ContainsSubstring("workspace was overrun"));
}

TEST_CASE("an element that was never written fails, outside the sampled rows too") {
  // The gap after the first position of a fused tensor holds poison.
  const auto unwrite = [](const Args& a, int) { words(a.out)[0] = words(a.out)[64]; };
  CHECK_THAT(failures({.layout = Layout::kFused}, unwrite), ContainsSubstring("was not written"));

  const Spec sampled{.rows = 12, .layout = Layout::kFused, .sampled = true};
  CHECK(failures(sampled, [](const Args&, int) {}).empty());
  CHECK_THAT(
      failures(sampled, [](const Args& a, int) { words(a.out)[a.out.row] = words(a.out)[64]; }),
      ContainsSubstring("places were written"));
}

TEST_CASE("a line whose gradient nearly cancels passes where most rows are outside the sample") {
  simulator::Simulator simulator(templates::find_target("gfx1201"));
  Spec c{.rows = 200,
         .heads = 1,
         .queries = 16,
         .keys = 3,
         .bias_spread = kBiasPerRow,
         .mask = DType::kNone,
         .backward = true,
         .sampled = true};
  for (c.seed = 1; c.seed <= 3; ++c.seed) {
    CHECK(run_case(simulator, make_case(c), Lengths::kGeneric, /*guards=*/true).failures ==
          std::vector<std::string>{});
  }
}

TEST_CASE("a hidden NaN fails, and so does one out of nowhere") {
  const auto hide = [](const Args& a, int) { words(a.out)[a.out.row - 1] = 0; };
  CHECK_THAT(failures({.nan = kQ}, hide), ContainsSubstring("out is 0 for"));
  CHECK_THAT(failures({}, [](const Args& a, int) { words(a.out)[7] = 0x7fc0; }),
             ContainsSubstring("out is nan for"));
}

TEST_CASE("a generic variant that differs in one bit fails") {
  CHECK_THAT(failures(
                 {}, [](const Args& a, int run) { words(a.out)[9] ^= run; }, Lengths::kBoth),
             ContainsSubstring("with the generic variants, out has other bits"));
}

TEST_CASE("a wrong log-sum-exp fails") {
  const auto shift = [](const Args& a, int) { *static_cast<float*>(a.lse.data) += 0.02F; };
  CHECK_THAT(failures({.lse = true}, shift), ContainsSubstring("lse is"));
}

TEST_CASE("the reference gives a fully masked row the mean of v") {
  simulator::Simulator memory(templates::find_target("gfx942"));
  for (const float value : {-1e9F, -1e10F, -INFINITY}) {
    const Spec c{.rows = 2,
                 .heads = 1,
                 .queries = 1,
                 .dim = 1,
                 .masking = Masking::kFullRows,
                 .mask_value = value};
    const Tensors tensors(memory, make_case(c), 0);
    double sum = 0;
    for (int key = 0; key < c.keys; ++key) sum += tensors[kV].read_line({0, 0, 1, 0, key}).front();
    CHECK(std::fabs(compute_reference(c, tensors)[kOut].values[1] - sum / c.keys) < 1e-14);
  }
}

TEST_CASE("16-bit numbers round to nearest even") {
  CHECK(round_to(DType::kBF16, 1 + 0x1p-8F) == 1);
  CHECK(round_to(DType::kBF16, 1 + 0x3p-8F) == 1 + 0x1p-6F);
  CHECK(round_to(DType::kF16, 2049) == 2048);
  CHECK(round_to(DType::kF16, 4095) == 4096);
  CHECK(round_to(DType::kF16, -0x3p-25F) == -0x1p-23F);
  CHECK(round_to(DType::kF16, 65519) == 65504);
  CHECK(round_to(DType::kF16, -1e9F) == -INFINITY);
}

TEST_CASE("cases have unique names, and every target can plan them all") {
  std::set<std::string> names;
  for (const Case& c : selftest::cases(Tier::kLarge)) {
    INFO(c.name);
    CHECK(names.insert(c.name).second);
    for (const templates::Target& target : templates::targets()) {
      CHECK_NOTHROW(variants_needed(target, c, Lengths::kBoth));
    }
  }
}

}  // namespace
}  // namespace attnjit::templates::attention
