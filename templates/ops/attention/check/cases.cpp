// The catalogue. Most cases keep the default heads, dim and dtypes, so they share generic kernels.
#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "templates/ops/attention/check/spec.hpp"

namespace attnjit::templates::attention {
namespace {

constexpr DType kBF16 = DType::kBF16, kF16 = DType::kF16, kF32 = DType::kF32;
constexpr DType kNone = DType::kNone, kBool = DType::kBool;

// Enough rows for the kernels that share a bias tile between rows, and a remainder.
constexpr int kManyRows = 19;

struct Catalogue {
  ModelCalls model_calls;
  std::vector<Case> all;
  bool backward = false;  // of the cases that are being added

  template <typename... Args>
  void add(Spec c, fmt::format_string<Args...> name, Args&&... args) {
    c.name = fmt::format(name, std::forward<Args>(args)...);
    c.backward = backward;
    if (backward) c.name.insert(0, "backward/");
    // From the name, so that a case keeps its numbers when others are added.
    for (const char letter : c.name) c.seed = Random(c.seed + letter).bits() >> 16;
    all.push_back(make_case(c));
  }

  // The name's last part is the dtype.
  void add_each_dtype(const Spec& c, const std::string& name) {
    for (const DType dtype : kFloats) add(with_dtype(c, dtype), "{}/{}", name, name_of(dtype));
  }
};

Tier small_if(bool condition) { return condition ? Tier::kSmall : Tier::kDefault; }

Spec square(Spec c, int length) {
  c.queries = c.keys = length;
  return c;
}

Spec many_rows(Spec c) {
  c.rows = kManyRows;
  c.tier = std::max(c.tier, small_if(c.queries * c.keys <= 80 * 80));
  return c;
}

void add_lengths(Catalogue& list) {
  for (const int n : {1, 16, 17, 63, 64, 65, 76, 2, 31, 32, 33, 127, 128, 129, 184, 256, 292}) {
    Spec c = square({}, n);
    c.tier = small_if(n == 1 || n == 16 || n == 17 || (n >= 63 && n <= 76) || n == 129);
    list.add(c, "length/{}", n);
    if (list.backward && n != 17 && n != 65) c.tier = Tier::kDefault;
    list.add(many_rows(c), "length/{}/many-rows", n);
  }
  for (const auto& [queries, keys] : {std::pair{1, 70}, {70, 1}, {33, 130}, {130, 20}, {5, 300}}) {
    list.add({.queries = queries, .keys = keys}, "length/{}x{}", queries, keys);
  }
  // Long enough for every ring of stages in shared memory to come round twice.
  for (const DType dtype : {kBF16, kF32}) {
    Spec c = with_dtype({.rows = 1, .heads = 1, .queries = 70, .keys = 1100}, dtype);
    list.add(c, "length/70x1100/{}", name_of(dtype));
    std::swap(c.queries, c.keys);
    if (list.backward) list.add(c, "length/1100x70/{}", name_of(dtype));
  }
}

// The models' calls of attention, by the names that `attnjit bench` knows.
std::vector<Spec> model_specs(const Catalogue& list, int tokens) {
  std::vector<Spec> specs;
  for (const ModelCall& call : list.model_calls(tokens)) {
    if (call.signature.operation == &kOperation) specs.push_back(model_spec(call));
  }
  return specs;
}

void add_models(Catalogue& list) {
  for (Spec& c : model_specs(list, 19)) {
    c.sampled = false;
    c.samples = std::min(c.samples, 2);
    c.rows = std::min(c.rows, c.heads > 4 || c.keys > 19 ? 3 : 17);
    if (c.name == "msa-column") c = square(c, 45);
    list.add(c, "model/{}", c.name);
  }
  for (Spec& c : model_specs(list, 203)) {
    c.tier = Tier::kDefault;
    if (c.name == "msa-column") c = square(c, 508);
    list.add_each_dtype(c, fmt::format("model/{}/203", c.name));
  }
}

void add_types(Catalogue& list) {
  for (const DType dtype : {kF16, kF32}) {
    const Spec c = with_dtype(square({.lse = true}, 76), dtype);
    list.add(c, "dtype/{}", name_of(dtype));
    list.add(many_rows(square(c, 33)), "dtype/{}/many-rows", name_of(dtype));
  }
  const Spec rounded = with_dtype({.precision = Precision::kBF16}, kF32);
  list.add(rounded, "dtype/fp32-as-bf16");
  list.add(many_rows(rounded), "dtype/fp32-as-bf16/many-rows");

  for (const DType dtype : kFloats) {
    for (const DType other : kFloats) {
      if (other == dtype) continue;
      Spec c{.dtype = dtype, .bias = other, .mask = other};
      c.tier = small_if(other == kF32 && dtype == kBF16);
      list.add(c, "dtype/{}/bias-{}", name_of(dtype), name_of(other));
    }
  }
}

void add_dims(Catalogue& list) {
  const auto among = [](int dim, std::initializer_list<int> dims) {
    return std::ranges::find(dims, dim) != dims.end();
  };
  for (int dim = 1; dim <= kMaxHeadDim; ++dim) {
    Spec c{.dim = dim};
    const bool usual = among(dim, {3, 12, 17, 33, 40, 64, 80, 96, 127});
    c.tier = among(dim, {1, 20, 128}) ? Tier::kSmall : usual ? Tier::kDefault : Tier::kLarge;
    if (list.backward && c.tier == Tier::kLarge && dim % 8 != 0) continue;
    list.add(c, "dim/{}", dim);
    if (!among(dim, {1, 20, 64, 127, 128})) continue;
    c.tier = Tier::kDefault;
    list.add(many_rows(c), "dim/{}/many-rows", dim);
    list.add(with_dtype(c, kF16), "dim/{}/fp16", dim);
    list.add(many_rows(with_dtype(c, kF32)), "dim/{}/fp32", dim);
  }
}

void add_layouts(Catalogue& list) {
  for (const auto& [layout, name] : {std::pair{Layout::kContiguous, "contiguous"},
                                     {Layout::kEndingNode, "ending-node"},
                                     {Layout::kFused, "fused"},
                                     {Layout::kUnaligned, "unaligned"},
                                     {Layout::kShuffled, "shuffled"},
                                     {Layout::kFarRows, "far-rows"},
                                     {Layout::kFarKeys, "far-keys"}}) {
    Spec c = square({.layout = layout, .gate = true, .lse = true}, 37);
    if (layout >= Layout::kFarRows) {
      // Each far tensor spans 4 GiB, so there are as few as can be.
      c.tier = Tier::kLarge;
      c.gate = false;
      if (list.backward) c.bias = c.mask = kNone;
    }
    list.add(c, "layout/{}", name);
    c.tier = std::max(c.tier, small_if(layout == Layout::kEndingNode));
    list.add(many_rows(c), "layout/{}/many-rows", name);
  }
}

void add_biases(Catalogue& list) {
  Spec c = square({.batch = 2, .samples = 2}, 21);
  for (const auto& [spread, name] :
       {std::pair{kSharedBias, "shared"},
        {kBiasPerBatch, "per-batch"},
        {kBiasPerSample, "per-sample"},
        {kBiasPerRow, "per-row"},
        {Spread{.sample = true, .head = true, .query = true}, "shared-by-batch"},
        {Spread{.batch = true, .query = true}, "shared-by-heads"},
        {Spread{.batch = true, .head = true}, "shared-by-queries"}}) {
    c.bias_spread = spread;
    c.bias_gradient = spread.query;  // grad_bias has a line for each query
    list.add(c, "bias/{}", name);
  }
  c.samples = 1;
  c.bias_gradient = true;
  c.bias_spread = kBiasPerBatch;
  list.add(many_rows(c), "bias/per-batch/many-rows");
  c.expand_bias = true;
  if (!list.backward) list.add(many_rows(c), "bias/expanded");

  list.add({.bias = kNone}, "bias/none");
  list.add(many_rows({.bias = kNone, .mask = kNone}), "bias/none/no-mask");

  // A chunk of 64 rows, which each carry a bias that a careless kernel takes for shared.
  c = square({.tier = Tier::kDefault, .batch = 2, .rows = 64, .bias_spread = kBiasPerRow}, 76);
  list.add(c, "bias/per-row/chunk-of-64");
}

void add_masks(Catalogue& list) {
  Spec c = square({.mask = kNone}, 70);
  list.add(c, "mask/none");
  for (const auto& [spread, name] : {std::pair{kKeyMask, "per-key"},
                                     {kSharedMask, "shared"},
                                     {kPairMask, "per-pair"},
                                     {Spread{.row = true, .head = true}, "per-head"}}) {
    c.mask_spread = spread;
    c.masking = Masking::kMixed;
    c.mask = kBool;
    list.add(c, "mask/{}/bool", name);
    c.mask = kF32;
    c.masking = Masking::kSoft;
    list.add(c, "mask/{}/soft", name);
  }

  for (const DType dtype : kFloats) {
    c = with_dtype({.masking = Masking::kFullRows, .lse = true}, dtype);
    for (const float value : {-1e4F, -1e6F, -1e9F, -1e10F, lowest(dtype), -INFINITY}) {
      c.mask_value = value;
      c.mask = value < lowest(dtype) && value != -INFINITY ? kF32 : dtype;
      c.tier = small_if(!list.backward || value == -1e9F || dtype == kBF16);
      list.add(c, "fully-masked/{}/{:.0e}", name_of(dtype), value);
    }
    c.mask = kBool;
    list.add(c, "fully-masked/{}/bool", name_of(dtype));
  }
  c = {.masking = Masking::kFullRows};
  list.add(many_rows(c), "fully-masked/many-rows");
  c.mask_spread = kPairMask;
  list.add(c, "fully-masked/per-pair");
  c.tier = Tier::kDefault;
  list.add(many_rows(c), "fully-masked/per-pair/many-rows");
}

void add_logits(Catalogue& list) {
  for (const auto& [logits, name] : {std::pair{Logits::kShiftedByQuery, "shifted-by-query"},
                                     {Logits::kShiftedByBias, "shifted-by-bias"},
                                     {Logits::kBiasHoles, "bias-of-minus-inf"},
                                     {Logits::kWide, "wide"},
                                     {Logits::kRising, "rising"}}) {
    // Where one key takes all the weight, the gradients are mostly cancellation.
    if (list.backward && (logits == Logits::kWide || logits == Logits::kRising)) continue;
    const Spec c = square({.lse = true, .logits = logits}, 76);
    list.add_each_dtype(c, fmt::format("logits/{}", name));
    list.add(many_rows(square(c, 35)), "logits/{}/many-rows", name);
    list.add(many_rows(square(c, 300)), "logits/{}/300", name);
  }
  const Spec exact = square({.scale = 0.25, .logits = Logits::kShiftedExactly}, 76);
  for (const DType dtype : kFloats) {
    if (list.backward && dtype != kF32) continue;  // the gradient of k would overflow or cancel
    list.add(with_dtype(exact, dtype), "logits/shifted-exactly/{}", name_of(dtype));
  }
}

Spec tf32(Spec c) {
  c.precision = Precision::kTF32;
  return with_dtype(c, kF32);
}

void add_tf32(Catalogue& list) {
  Spec c = tf32(square({.gate = true, .lse = true}, 76));
  list.add(c, "tf32/gate");
  list.add(many_rows(tf32({})), "tf32/many-rows");
  c.mask_spread = kPairMask;
  list.add(c, "tf32/per-pair");
  for (const int dim : {20, 24, 48, 128}) {
    list.add(tf32({.tier = small_if(dim == 48), .dim = dim}), "tf32/dim-{}", dim);
  }
  list.add(tf32({.scale = -0.2}), "tf32/negative-scale");
  for (const auto& [logits, name] : {std::pair{Logits::kShiftedByBias, "shifted-by-bias"},
                                     {Logits::kScaledColumns, "scaled-columns"},
                                     {Logits::kOutlier, "outlier"}}) {
    if (list.backward && logits != Logits::kShiftedByBias) continue;
    list.add(tf32({.keys = 100, .logits = logits}), "tf32/{}", name);
  }
}

// Whole steps of masked keys: before the others, after them, and with no others.
void add_padding(Catalogue& list) {
  Spec c{.rows = 6,
         .heads = 1,
         .queries = 70,
         .keys = 200,
         .masking = Masking::kFullRows,
         .lse = true};
  for (const DType dtype : kFloats) {
    c.mask_value = dtype == kF16 ? -INFINITY : -1e9F;
    list.add(with_dtype(c, dtype), "padding/{}", name_of(dtype));
  }
  list.add(tf32(c), "padding/tf32");
  c.logits = Logits::kBiasHoles;
  list.add(c, "padding/bias-of-minus-inf");
  c.logits = Logits::kBiasGap;
  list.add(c, "padding/bias-with-a-gap");
  c.logits = Logits::kPlain;
  c.queries = 20;
  list.add(many_rows(c), "padding/many-rows");
  c.masking = Masking::kTerraced;
  list.add(c, "padding/two-depths");
  if (list.backward) return;

  // As in a padded pair tensor: whole sets of rows are masked, and the same keys in the others.
  c = {.rows = kManyRows,
       .heads = 1,
       .queries = 140,
       .keys = 200,
       .masking = Masking::kPaddedTokens,
       .gate = true,
       .lse = true,
       .compute_units = 3};
  list.add(c, "padding/tokens");
  c.logits = Logits::kBiasHoles;
  list.add(c, "padding/tokens/bias-of-minus-inf");
}

void add_options(Catalogue& list) {
  list.add_each_dtype({.gate = true}, "gate");
  list.add(many_rows({.gate = true, .lse = true}), "gate/many-rows");
  for (const double scale : {0.3, 1e-3, -0.2}) {
    list.add({.scale = scale, .lse = true}, "scale/{}", scale);
  }
  for (const int rows : {1, 4, 15, 16, 128, 129, 516}) {
    list.add(square({.tier = small_if(rows <= 16), .rows = rows}, 24), "rows/{}", rows);
  }
  if (!list.backward) list.add(many_rows({.shared_keys = true}), "broadcast-keys");
  list.add({.rows = 0, .bias_gradient = false}, "empty/no-rows");
  list.add({.queries = 0, .keys = 0}, "empty/no-tokens");
}

// Enough blocks for Hopper's to be persistent.
void add_persistent(Catalogue& list) {
  const Spec base{
      .tier = Tier::kDefault, .rows = 13, .heads = 192, .queries = 3, .keys = 130, .dim = 8};
  Spec c = base;
  c.logits = Logits::kShiftedByQuery;
  c.lse = true;
  list.add(c, "persistent/shifted");
  c = base;
  c.gate = true;
  c.keys = 20;
  list.add(with_dtype(c, kF16), "persistent/fp16");
  c.batch = 2;
  c.bias_spread = kBiasPerBatch;
  c.mask_spread = kSharedMask;
  c.queries = 140;
  c.dim = 48;
  list.add(c, "persistent/idle-waves");
  c = base;
  c.rows = kManyRows;
  c.heads = 48;
  c.masking = Masking::kPaddedTokens;
  list.add(c, "persistent/padded-tokens");
  c = base;
  c.rows = 23;
  c.keys = 1030;
  c.logits = Logits::kShiftedByQuery;
  c.sampled = true;
  list.add(c, "persistent/long");
}

void add_nans(Catalogue& list) {
  for (const Role role : {kQ, kK, kV, kBias, kMask, kGate}) {
    const std::string_view name = kOperation.tensors[role].name;
    Spec c{.gate = role == kGate, .lse = true, .nan = role};
    list.add_each_dtype(c, fmt::format("nan/{}", name));
    if (role == kK || role == kV) list.add(many_rows(c), "nan/{}/many-rows", name);
    list.add(tf32(c), "nan/{}/tf32", name);
    c.precision = Precision::kBF16;
    list.add(with_dtype(c, kF32), "nan/{}/fp32-as-bf16", name);
  }
}

void add_gradients(Catalogue& list) {
  list.add({.bias_gradient = false}, "no-bias-gradient");
  list.add({.rows = kManyRows, .bias_gradient = false}, "no-bias-gradient/many-rows");
  list.add({.transposed_gradient = true}, "transposed-gradient");
  list.add({.gradient_size = 1e-12F}, "tiny-gradient");
  // Its dS are mostly subnormal in float16, or close to that.
  list.add(with_dtype(square({.gradient_size = 0.01F}, 76), kF16), "small-gradient/fp16");
  // More sets of rows than there are splits, so that a block adds to its sums.
  for (const DType dtype : {kBF16, kF32}) {
    const Spec c{
        .tier = Tier::kDefault, .rows = 18, .heads = 160, .queries = 3, .keys = 40, .dim = 8};
    list.add(with_dtype(c, dtype), "persistent/{}", name_of(dtype));
  }
  for (const DType dtype : kFloats) {
    list.add(with_dtype({.nan = kGradOut}, dtype), "nan/grad-out/{}", name_of(dtype));
    list.add(with_dtype({.nan = kBias}, dtype), "nan/bias/{}", name_of(dtype));
  }
  for (const int n : {184, 292}) {
    for (const DType dtype : {kBF16, kF16}) {
      Spec c = square({.rows = 2, .heads = 2, .masking = Masking::kFullRows}, n);
      c.tier = small_if(dtype == kBF16);
      list.add(with_dtype(c, dtype), "masked/{}/{}", n, name_of(dtype));
    }
  }
}

void add_large(Catalogue& list) {
  const auto triangle = [&](int n) {
    const std::vector<Spec> specs = model_specs(list, n);
    Spec c = *std::ranges::find(specs, "triangle", &Spec::name);
    c.tier = n > 800 ? Tier::kLarge : Tier::kDefault;
    return c;
  };
  for (const int n : {384, 590, 737, 1024, 3000}) list.add(triangle(n), "large/{}", n);
  if (!list.backward) {
    Spec c = triangle(3000);
    c.batch = 2;
    c.bias_spread = kBiasPerBatch;
    list.add(c, "large/3000/past-2^31-elements");
  }

  Spec c = square({.tier = Tier::kDefault, .rows = 600'000, .dim = 8, .sampled = true}, 5);
  list.add(c, "grid/rows-past-65535");
  c.bias_spread = kBiasPerRow;
  c.rows = 70'000;
  list.add(c, "grid/biases-past-65535");
  c.batch = 70'000;
  c.rows = 2;
  c.bias_spread = kBiasPerBatch;
  list.add(c, "grid/batches-past-65535");
}

}  // namespace

std::vector<Case> catalogue(ModelCalls model_calls) {
  Catalogue list{model_calls};
  for (const bool backward : {false, true}) {
    list.backward = backward;
    for (const auto add : {add_lengths, add_models, add_types, add_dims, add_layouts, add_biases,
                           add_masks, add_logits, add_tf32, add_padding, add_options, add_large}) {
      add(list);
    }
    (backward ? add_gradients : add_nans)(list);
    if (!backward) add_persistent(list);
    for (uint64_t seed = 1; seed <= (backward ? 12 : 24); ++seed) {
      list.all.emplace_back(make_case(random_spec(seed, backward))).tier = small_if(seed <= 3);
    }
  }
  return std::move(list.all);
}

}  // namespace attnjit::templates::attention
