#include "templates/ops/attention/attention.hpp"

#include "support/error.hpp"

namespace attnjit::templates::attention {
namespace {

constexpr std::string_view kTensorNames[kRoles + 1] = {
    "q",   "k",     "v",      "bias",   "mask",   "gate",      "grad_out",  "out",
    "lse", "stats", "grad_q", "grad_k", "grad_v", "grad_bias", "grad_gate", "packed_bias"};
constexpr std::string_view kScalarNames[] = {"scale", "pack_only"};
constexpr std::string_view kKernelNames[] = {"pack",           "forward",      "backward_prepare",
                                             "backward_query", "backward_key", "backward_reduce"};

#define FIELD(name, kind) #name, offsetof(Fields, name), Field::kind
constexpr Field kFields[] = {
    {FIELD(heads, kSize), "heads", kMaxHeads, "the number of heads"},
    {FIELD(head_dim, kSize), "head dim", kMaxHeadDim, "the head dim"},
    {FIELD(queries, kLength), "length", kMaxLength, "the query length"},
    {FIELD(keys, kLength), "length", kMaxLength, "the key length"},
    {FIELD(dtype, kDType), "dtype", 0, "the dtype of q", {}, static_cast<int32_t>(DType::kBF16)},
    {FIELD(bias, kOtherType), "bias", 0, "the dtype of bias, unlike that of mask,"},
    {FIELD(precision, kPrecision), "dtype"},
    {FIELD(shared_bias, kSwitch), "rows", 0, "", {"few", "many"}, true},
    {FIELD(pair_mask, kSwitch), "mask", 0, "", {"per key", "per query and key"}},
    {FIELD(aligned, kSwitch), "layout", 0, "", {"unaligned", "aligned"}, true},
    {FIELD(backward, kSwitch)},
    {FIELD(bias_gradient, kSwitch)},
    {FIELD(stats, kSwitch), "", 0, "", {}, false, true}};
#undef FIELD

constexpr Shorthand kShorthands[] = {{"bias", "shared", ""},
                                     {"bias", "per-row", "shared_bias=0"},
                                     {"bias", "none", "shared_bias=0 bias=none"},
                                     {"mask", "key", ""},
                                     {"mask", "pair", "pair_mask=1"}};

void check_fields(const Signature& signature) {
  const auto s = signature.as<Fields>();
  if (s.bias_gradient && (!s.backward || s.bias == DType::kNone)) {
    fail(ErrorCode::kInvalidArgument, "a bias gradient needs a backward pass and a bias");
  }
}

std::vector<Signature> calls_of_model(const Signature& signature, bool backward) {
  auto s = signature.as<Fields>();
  s.aligned = s.can_be_aligned();  // the models' tensors are dense
  std::vector<Signature> calls = {s.signature()};
  s.stats = backward && s.precision == Precision::kTF32;
  if (s.stats) calls.push_back(s.signature());
  s.stats = false;
  s.backward = true;
  s.bias_gradient = s.bias != DType::kNone;
  if (backward) calls.push_back(s.signature());
  return calls;
}

}  // namespace

constexpr Operation kOperation = {.name = "attention",
                                  .tensors = kTensorNames,
                                  .scalars = kScalarNames,
                                  .kernels = kKernelNames,
                                  .fields = kFields,
                                  .shorthands = kShorthands,
                                  .plan = plan_call,
                                  .variants = all_variants,
                                  .kernel_name = name_kernel,
                                  .source = source_of,
                                  .resources = resources_of,
                                  .blocks = block_count,
                                  .validate = check_fields,
                                  .make_generic = make_generic,
                                  .takes_tile = takes_tile,
                                  .model_calls = calls_of_model};

}  // namespace attnjit::templates::attention
