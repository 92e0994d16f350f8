// out[t] = add[t] + the sum of atom_weights[i] * x[i], over the atoms i of the token t. Those begin
// at first_atoms[t], and end where the next token's begin.
#include "support/error.hpp"
#include "templates/diffusion/gather.hpp"

namespace attnjit::templates::token_mean {
namespace {

using namespace diffusion::gather;
using enum TensorSpec::Trait;

constexpr std::string_view kTokens = "batch samples tokens channels";
constexpr TensorSpec kTensors[] = {{"x", "batch samples atoms channels", kAligned, "fp32"},
                                   {"add", kTokens, kOptional | kBroadcast | kAligned, "x"},
                                   {.name = "out",
                                    .shape = kTokens,
                                    .traits = kOutput | kAligned,
                                    .dtype = "x",
                                    .in_place_of = "add"},
                                   {"first_atoms", "batch tokens_and_end", 0, "int32"},
                                   {"atom_weights", "batch atoms", 0, "x"}};

void derive_tokens(const Target& /*target*/, const Signature& /*signature*/, Extents& extents) {
  if (extents["tokens_and_end"] == 0)
    fail(ErrorCode::kInvalidArgument,
         "first_atoms is empty, but must end with the end of the last token");
  extents.set("tokens", extents["tokens_and_end"] - 1);
}

}  // namespace

extern constexpr Operation kOperation = {.name = "token_mean",
                                         .tensors = kTensors,
                                         .kernels = kKernels,
                                         .fields = kFields,
                                         .plan = plan_call,
                                         .derive = derive_tokens,
                                         .variants = all_variants};

}  // namespace attnjit::templates::token_mean
