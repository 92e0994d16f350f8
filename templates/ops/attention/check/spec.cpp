#include "templates/ops/attention/check/spec.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

namespace attnjit::templates::attention {

double Spec::effective_scale() const { return scale != 0 ? scale : 1 / std::sqrt(dim); }

Spec with_dtype(Spec c, DType dtype) {
  c.dtype = dtype;
  if (c.bias != DType::kNone) c.bias = dtype;
  if (c.mask != DType::kNone && c.mask != DType::kBool) c.mask = dtype;
  return c;
}

// Counts two products in the forward pass and five in the backward pass, as is usual.
Case make_case(const Spec& c) {
  const double product = 2.0 * c.all_rows() * c.heads * c.queries * c.keys * c.dim;
  return {
      .name = c.name,
      .description = fmt::format("{} rows, {} heads, {}x{}, dim {}, {}{}{}, bias {}, mask {}",
                                 c.all_rows(), c.heads, c.queries, c.keys, c.dim, name_of(c.dtype),
                                 c.precision == Precision::kFull ? "" : " as ",
                                 c.precision == Precision::kFull ? "" : name_of(c.precision),
                                 name_of(c.bias), name_of(c.mask)),
      .tier = c.tier,
      .sampled = c.sampled,
      .seed = c.seed,
      .problem = {.operation = &kOperation,
                  .scalars = {c.scale},
                  .precision = c.precision,
                  .compute_units = c.compute_units},
      .tensors = place(c),
      .flops = c.backward ? std::vector{2 * product, 5 * product} : std::vector{2 * product},
      .fill = std::bind_front(fill_inputs, c),
      .reference = std::bind_front(compute_reference, c)};
}

Spec random_spec(uint64_t seed, bool backward) {
  Random random(seed * 2 + backward);
  const auto float_dtype = [&] { return random.one_of({DType::kBF16, DType::kF16, DType::kF32}); };
  const auto spread = [&](int head_chance, int query_chance) {
    return Spread{random.chance(60), random.chance(50), random.chance(40),
                  random.chance(head_chance), random.chance(query_chance)};
  };

  Spec c{.name = fmt::format("{}random/{}", backward ? "backward/" : "", seed)};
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
  c.mask_value = random.one_of({-1e4F, -1e9F, -1e10F, -INFINITY});
  if (random.chance(30)) c.scale = random.one_of({0.5, 1.25, -1.0}) / std::sqrt(c.dim);
  c.gate = random.chance(40);
  c.lse = random.chance(40);
  if (random.chance(25)) c.logits = Logits::kShiftedByQuery;
  c.backward = backward;
  c.bias_gradient = random.chance(80) && c.bias_spread.query;
  c.transposed_gradient = random.chance(20);
  // tf32 rounds a large score by more than the bounds allow for.
  if (c.dtype == DType::kF32 && c.logits == Logits::kPlain && random.chance(40)) {
    c.precision = Precision::kTF32;
  }
  return c;
}

Spec model_spec(const ModelCall& call) {
  const auto s = call.signature.as<Fields>();
  Spec c{.name = call.name,
         .samples = call.samples,
         .rows = call.rows,
         .heads = s.heads,
         .queries = s.queries,
         .keys = s.keys,
         .dim = s.head_dim,
         .precision = s.precision,
         .bias = s.bias,
         .bias_spread = kBiasPerSample,
         .backward = call.backward,
         .sampled = true};
  if (call.shares_mask) c.mask_spread = kSharedMask;
  if (s.pair_mask) {  // the rows are blocks of atoms, which the samples have in common
    c.bias_spread = {.row = true, .head = true, .query = true};
    c.mask_spread = {.row = true, .query = true};
  }
  if (!call.mask.empty())
    c.masking = call.mask == "random" ? Masking::kScattered : Masking::kPadding;
  if (call.mask == "none") c.mask = DType::kNone;
  return with_dtype(c, s.dtype);
}

extern const Suite kSuite = {
    .cases = catalogue,
    .random =
        [](uint64_t seed) {
          return std::vector{make_case(random_spec(seed, false)),
                             make_case(random_spec(seed, true))};
        },
    .of_model = [](const ModelCall& call) { return make_case(model_spec(call)); }};

}  // namespace attnjit::templates::attention
