#include "templates/ops/attention/attention.hpp"

#include "support/error.hpp"

namespace attnjit::templates::attention {
namespace {

using enum TensorSpec::Trait;

// The inputs may also be broadcast along the heads.
constexpr std::string_view kQueries = "... heads queries head_dim",
                           kKeys = "... heads keys head_dim", kPairs = "... heads queries keys";
constexpr TensorSpec kTensors[kRoles + 1] = {
    {"q", kQueries, kBroadcastBatch},
    {"k", kKeys, kBroadcastBatch, "q"},
    {"v", kKeys, kBroadcastBatch, "q"},
    {"bias", kPairs, kOptional | kBroadcast, "float", "packed_bias"},
    {"mask", kPairs, kOptional | kBroadcast, "mask"},
    {"gate", kQueries, kOptional | kBroadcastBatch, "q"},
    {"grad_out", kQueries, kOptional | kBroadcastBatch, "q"},
    {"out", kQueries, kOutput, "q"},
    {"lse", "... heads queries", kOptional | kOutput, "fp32"},
    {"stats", "... heads queries 2", kOptional | kOutput, "fp32"},
    {"grad_q", kQueries, kOptional | kOutput, "q"},
    {"grad_k", kKeys, kOptional | kOutput, "q"},
    {"grad_v", kKeys, kOptional | kOutput, "q"},
    {"grad_bias", kPairs, kOptional | kOutput | kBroadcast},
    {"grad_gate", kQueries, kOptional | kOutput, "q"},
    {"packed_bias", "... heads room", kOptional | kBroadcast | kDense}};
constexpr ScalarSpec kScalars[] = {{"scale"}};

constexpr KernelSpec kernel(std::string_view name) {
  return {name, source_of, resources_of, block_count};
}
constexpr KernelSpec kKernels[] = {
    kernel("pack"),           kernel("forward"),      kernel("backward_prepare"),
    kernel("backward_query"), kernel("backward_key"), kernel("backward_reduce")};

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
                                  .tensors = kTensors,
                                  .scalars = kScalars,
                                  .kernels = kKernels,
                                  .fields = kFields,
                                  .plan = plan_call,
                                  .packing = &kPackBias,
                                  .validate = check_fields,
                                  .variants = all_variants,
                                  .make_generic = make_generic,
                                  .kernel_name = name_kernel,
                                  .model_calls = calls_of_model,
                                  .shorthands = kShorthands,
                                  .checks_shapes = true};

}  // namespace attnjit::templates::attention
