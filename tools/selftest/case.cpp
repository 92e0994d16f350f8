#include "selftest/case.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <limits>

#include "selftest/numbers.hpp"

namespace attnjit::selftest {

double Case::effective_scale() const { return scale != 0 ? scale : 1 / std::sqrt(dim); }

Case with_dtype(Case c, DType dtype) {
  c.dtype = dtype;
  if (c.bias != DType::kNone) c.bias = dtype;
  if (c.mask != DType::kNone && c.mask != DType::kBool) c.mask = dtype;
  return c;
}

std::string describe(const Case& c) {
  return fmt::format("{} rows, {} heads, {}x{}, dim {}, {}{}, bias {}, mask {}", c.all_rows(),
                     c.heads, c.queries, c.keys, c.dim, name_of(c.dtype),
                     c.precision == Precision::kBF16 ? " as bf16" : "", name_of(c.bias),
                     name_of(c.mask));
}

std::vector<Pass> passes_of(const Case& c) {
  if (c.backward) return {Pass::kForward, Pass::kBackward};
  return {Pass::kForward};
}

bool matches(const Case& c, const std::vector<std::string>& names) {
  return std::ranges::any_of(names, [&](const std::string& name) {
    return ("/" + c.name + "/").find("/" + name + "/") != std::string::npos;
  });
}

Case random_case(uint64_t seed, bool backward) {
  Random random(seed * 2 + backward);
  const auto float_dtype = [&] { return random.one_of({DType::kBF16, DType::kF16, DType::kF32}); };
  const auto spread = [&](int head_chance, int query_chance) {
    return Spread{random.chance(60), random.chance(50), random.chance(40),
                  random.chance(head_chance), random.chance(query_chance)};
  };

  Case c{.name = fmt::format("{}random/{}", backward ? "backward/" : "", seed)};
  c.seed = random.bits() >> 16;
  c.batch = random.one_of({1, 1, 2});
  c.samples = random.one_of({1, 1, 2});
  c.heads = random.between(1, 3);
  const bool many_rows = random.chance(30);
  c.rows = many_rows ? random.between(16, 21) : random.between(1, 5);
  const int longest = many_rows ? 40 : 140;
  c.queries = random.between(1, longest);
  c.keys = random.chance(50) ? c.queries : random.between(1, longest);
  c.dim = random.chance(60) ? 8 * random.between(1, 8) : random.between(1, 128);
  // The bounds are for averages, and mean little for a handful of numbers.
  while (c.all_rows() * c.heads * std::min(c.queries, c.keys) * std::min(c.dim, 8) < 512) {
    c.queries += 3;
    c.keys += 3;
  }

  c = with_dtype(c, float_dtype());
  if (c.dtype == DType::kF32 && random.chance(30)) c.precision = Precision::kBF16;
  c.layout = random.chance(70) ? Layout::kShuffled
                               : random.one_of({Layout::kEndingNode, Layout::kUnaligned});
  c.bias = random.chance(20) ? DType::kNone : random.chance(60) ? c.dtype : float_dtype();
  c.bias_spread = spread(85, 85);
  c.mask = random.one_of({DType::kNone, DType::kBool, c.dtype, float_dtype()});
  c.mask_spread = spread(20, 35);
  c.mask_spread.row = random.chance(80);
  c.masking = random.one_of({Masking::kMixed, Masking::kFullRows, Masking::kSoft});
  c.mask_value = random.one_of({-1e4F, -1e9F, -1e10F, -std::numeric_limits<float>::infinity()});
  if (random.chance(30)) c.scale = random.one_of({0.5, 1.25, -1.0}) / std::sqrt(c.dim);
  c.gate = random.chance(40);
  c.lse = random.chance(40);
  if (random.chance(25)) c.logits = Logits::kShiftedByQuery;
  c.backward = backward;
  c.bias_gradient = random.chance(80) && c.bias_spread.query;
  c.transposed_gradient = random.chance(20);
  return c;
}

std::vector<Case> model_calls(int tokens) {
  const int n = tokens;
  const int atom_blocks = (8 * n + 31) / 32;  // a residue has about 8 heavy atoms
  // clang-format off
  std::vector<Case> calls = {
      {.name = "triangle", .rows = n, .heads = 4, .queries = n, .keys = n},
      {.name = "triangle-8-heads", .rows = n, .heads = 8, .queries = n, .keys = n},
      {.name = "confidence", .samples = 5, .rows = n, .heads = 4, .queries = n, .keys = n,
       .bias_spread = kBiasPerSample},
      {.name = "template", .samples = 4, .rows = n, .heads = 4, .queries = n, .keys = n, .dim = 16,
       .bias_spread = kBiasPerSample},
      {.name = "single", .rows = 1, .heads = 16, .queries = n, .keys = n, .dim = 24},
      {.name = "diffusion", .rows = 5, .heads = 16, .queries = n, .keys = n, .dim = 48,
       .mask_spread = kSharedMask},
      {.name = "atom-local", .samples = 5, .rows = atom_blocks, .heads = 4, .queries = 32,
       .keys = 128, .bias_spread = {.row = true, .head = true, .query = true},
       .mask_spread = {.row = true, .query = true}},
      {.name = "msa-row", .rows = 512, .heads = 8, .queries = n, .keys = n},
      {.name = "msa-column", .rows = n, .heads = 8, .queries = 512, .keys = 512,
       .bias = DType::kNone},
      {.name = "extra-msa", .rows = 1024, .heads = 8, .queries = n, .keys = n, .dim = 8},
      {.name = "template-pointwise", .samples = n, .rows = n, .heads = 4, .queries = 1, .keys = 4,
       .dim = 16, .bias = DType::kNone, .mask_spread = kSharedMask},
  };
  // clang-format on
  for (Case& c : calls) c.sampled = true;
  return calls;
}

}  // namespace attnjit::selftest
