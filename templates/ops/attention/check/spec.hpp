#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "templates/check/tensors.hpp"
#include "templates/ops/attention/attention.hpp"

namespace attnjit::templates::attention {

using namespace harness;

// How the tensors lie in memory.
enum class Layout : uint8_t {
  kModel,       // as the models pass them: [..., N, heads, dim], and bias [..., N, N, heads]
  kContiguous,  // in the order of their shapes
  kEndingNode,  // as kModel, with rows and positions swapped, and bias and mask transposed
  kFused,       // as kModel, but each is a third of a wider tensor
  kUnaligned,   // as kModel, one element off an aligned address, with odd strides
  kShuffled,    // each has its own seeded order of axes, gaps, offset and reversed axes
  kFarRows,     // the last row starts more than 2^31 elements after the first
  kFarKeys,     // likewise the last query and the last key
};

// The axes along which a bias or mask has values of its own. It is broadcast along the others.
struct Spread {
  bool batch = false, sample = false, row = false, head = false, query = false;
};
constexpr Spread kSharedBias{.head = true, .query = true};
constexpr Spread kBiasPerBatch{.batch = true, .head = true, .query = true};
constexpr Spread kBiasPerSample{.batch = true, .sample = true, .head = true, .query = true};
constexpr Spread kBiasPerRow{true, true, true, true, true};
constexpr Spread kSharedMask{.batch = true};
constexpr Spread kKeyMask{.batch = true, .sample = true, .row = true};
constexpr Spread kPairMask{.batch = true, .sample = true, .row = true, .query = true};

// Which keys the mask turns off.
enum class Masking : uint8_t {
  kMixed,         // by turns: 30% at random, the last fifth, none, and the first three quarters
  kFullRows,      // as kMixed, and every third row or query has no key left
  kTerraced,      // all, and the last two thirds ten times as deeply
  kPadding,       // the last 20, or the last quarter if that is less
  kPaddedTokens,  // the last two fifths, and all in the last two fifths of the rows
  kScattered,     // 30% at random
  kSoft,          // none, but each gets a small value of either sign
};

// What the scores look like. Most kinds affect only some of the queries.
enum class Logits : uint8_t {
  kPlain,
  kShiftedByQuery,  // q k^T moves all scores of a query, by up to 1000 either way
  kShiftedByBias,   // the bias does
  kShiftedExactly,  // all, by 4,000 or -40,000, in numbers so short that fp32 holds every score
  kWide,            // scores spread over hundreds
  kRising,          // scores climb along the keys, so a running maximum keeps moving
  kScaledColumns,   // the columns of q and k range from 1e-15 to 1e15, and those of v further
  kOutlier,         // the last key is 1e7 times the others, and weighs nothing
  kBiasHoles,       // the bias holds a mask, and is -inf for all keys of some queries
  kBiasGap,         // the bias is -inf for a few keys near the middle
};

// One call to check. Its tensors are [batch, samples, rows, heads, position, column], less any
// leading axes of size 1.
struct Spec {
  std::string name;
  Tier tier = Tier::kSmall;
  int batch = 1, samples = 1, rows = 3, heads = 2, queries = 40, keys = 40, dim = 32;
  DType dtype = DType::kBF16;
  Precision precision = Precision::kFull;
  Layout layout = Layout::kModel;
  bool shared_keys = false;  // k and v are broadcast over rows and heads; forward only

  DType bias = DType::kBF16;
  Spread bias_spread = kSharedBias;
  bool expand_bias = false;  // broadcast by strides of 0, not by sizes of 1

  DType mask = DType::kBF16;
  Spread mask_spread = kKeyMask;
  Masking masking = Masking::kMixed;
  float mask_value = -1e9F;

  double scale = 0;
  bool gate = false;
  bool lse = false;
  Logits logits = Logits::kPlain;
  Role nan = kRoles;  // the input that holds a NaN, if any

  bool backward = false;
  bool bias_gradient = true;
  bool transposed_gradient = false;  // the head dimension of grad_out is not innermost
  float gradient_size = 1;

  int compute_units = 0;  // to plan for, in place of the device's: with few, a block has many tasks
  bool sampled = false;   // only a few rows are compared with the reference
  uint64_t seed = 1;

  int64_t all_rows() const { return int64_t{batch} * samples * rows; }
  double effective_scale() const;
};

// The case with `dtype` for q, k and v, and for the bias and additive mask if it has them.
Spec with_dtype(Spec c, DType dtype);

Case make_case(const Spec& c);
Spec random_spec(uint64_t seed, bool backward);
Spec model_spec(const ModelCall& call);
std::vector<Case> catalogue(ModelCalls model_calls);

std::vector<Placement> place(const Spec& c);
void fill_inputs(const Spec& c, Tensors& tensors);

// Attention and its gradients in float64, from the inputs as they are stored.
//
// The mask is added in fp32, so one of -1e9 or less absorbs the score, and a fully masked query
// gets the mean of v. A query whose bias is -inf for all keys gets zeros. With Precision::kBF16, q,
// k and v are rounded to bf16 first. A line has slack for what comes from holding its scores in
// fp32 at all, if they are inexact and beyond +-32, as in a row that is fully masked at -1e4.
Reference compute_reference(const Spec& c, const Tensors& tensors);

}  // namespace attnjit::templates::attention
