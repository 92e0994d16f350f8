// out[i] = add[i] + x[tokens_of_atoms[i]], or add[i] alone where that index is no token.
#include "templates/diffusion/gather.hpp"

namespace attnjit::templates::token_spread {
namespace {

using namespace diffusion::gather;
using enum TensorSpec::Trait;

constexpr std::string_view kAtoms = "batch samples atoms channels";
constexpr TensorSpec kTensors[] = {{"x", "batch samples tokens channels", kAligned, "fp32"},
                                   {"add", kAtoms, kOptional | kBroadcast | kAligned, "x"},
                                   {.name = "out",
                                    .shape = kAtoms,
                                    .traits = kOutput | kAligned,
                                    .dtype = "x",
                                    .in_place_of = "add"},
                                   {"tokens_of_atoms", "batch atoms", 0, "int32"}};

}  // namespace

extern constexpr Operation kOperation = {.name = "token_spread",
                                         .tensors = kTensors,
                                         .kernels = kKernels,
                                         .fields = kFields,
                                         .plan = plan_call,
                                         .variants = all_variants};

}  // namespace attnjit::templates::token_spread
