// What the host side of attention shares.
#pragma once

#include "templates/operation.hpp"
#include "templates/ops/attention/kernels/config.hpp"

namespace attnjit::templates::attention {

using namespace kernels::attention;

extern const Operation kOperation;

// Writes a bias in the order in which the forward pass reads it. What it writes, `packed_bias`, has
// the bias's leading dimensions and heads, and then an opaque one.
extern const Operation kPackBias;

constexpr int kMaxHeadDim = 128, kMaxHeads = 256, kMaxLength = 1 << 20;
constexpr int64_t kMaxPlanes = (1 << 30) - 1;  // batch x rows x heads

// With fewer rows, tiles of one row fill the chip better.
constexpr int kManyRows = 16;

// From this many heads on, the models' calls have a single row or a few.
constexpr int kManyHeads = 16;

// The tensors: inputs, then the forward pass's outputs, then the backward pass's.
// clang-format off
enum Role : uint8_t {
  kQ, kK, kV, kBias, kMask, kGate, kGradOut,
  kOut, kLse, kStats,
  kGradQ, kGradK, kGradV, kGradBias, kGradGate,
  kRoles,
};
// clang-format on

// A forward pass may take this in place of kBias.
constexpr int kPackedBias = kRoles;
enum Scalar : uint8_t { kScale };

struct Fields {
  int32_t heads = 0;
  int32_t head_dim = 0;
  int32_t queries = 0;
  int32_t keys = 0;
  DType dtype = DType::kBF16;
  DType bias = DType::kNone;
  Precision precision = Precision::kFull;
  int32_t shared_bias = true;  // there are several rows, and they share the bias
  int32_t pair_mask = false;   // the mask differs between queries
  int32_t aligned = true;      // q, k, v and the like can be read in 16-byte pieces
  int32_t backward = false;
  int32_t bias_gradient = false;
  int32_t stats = false;  // a forward pass at tf32 precision saves them for a backward one

  // Whether a head's dimensions divide into such pieces.
  bool can_be_aligned() const { return head_dim % 8 == 0; }
  Signature signature() const { return Signature::of(kOperation, *this); }
};

// The parameters of kTuningSpace.
struct Tiling {
  int waves;       // side by side along the sequence
  int row_groups;  // sets of such waves, each with rows of its own
  int rows;        // that one wave serves from one bias tile
  int tiles;       // of the matrix instruction, along the sequence in one wave
  int steps;       // of the inner loop between two barriers
  int stages;      // shared-memory buffers
  int blocks;      // that must fit one compute unit; caps the registers
  int order;       // of the blocks, on AMD: an Order
  int hints;       // for AMD's scheduler: a set of kernels::Hint
};

// ---- layout.cpp ----

// Checks that the problem's tensors fit together, and writes their extents and views to `args`.
// The leading dimensions become three, of which the rows are those that share the bias.
// Returns false, with no views written, if the problem is empty.
bool lay_out(const Problem& problem, Plan& plan, Args& args);

// ---- plan.cpp ----

void plan_call(const Target& target, const Problem& problem, Plan& plan);
double block_count(const Variant& variant, Parameter parameter);

// Adds the forward pass of the plan's last call of attention again, with another packed bias of the
// same shape. `launch` is the number of that call's last launch. Its mask stays packed, so its part
// of the workspace must still be taken. q, k and v may have changed, unless they are float32.
void repeat_forward(Plan& plan, size_t launch, const Tensor& packed_bias);

// An array in fragment order, as the kernels' Piece divides it.
struct PairArray {
  kernels::BatchShape shape;
  int tiles, owned, streamed;

  int64_t elements() const;
  int overrun() const { return owned * kStep; }  // the kernels read one step ahead
  uint32_t blocks() const;                       // of the pack kernel
};

// ---- pack_bias.cpp ----

// The last dimension of a packed bias whose other dimensions multiply to `matrices`. They lie one
// after another, each in fragment order, and what is left over follows them all.
int64_t packed_bias_room(const Target& target, int64_t matrices, int queries, int keys);

// The dense bias, with no memory, that the call's packed bias stands for. Throws if there is none.
Tensor unpacked_bias(const Target& target, const Problem& problem);

// ---- variants.cpp ----

// Whether the kernel multiplies matrices, and so has a tile.
constexpr bool is_tiled(int kernel) {
  return kernel != kPack && kernel != kBackwardPrepare && kernel != kBackwardReduce;
}

// Whether a forward pass works on float16 copies of k and v.
bool converts(const Target& target, const Fields& call);

// Whether a forward pass takes forward_staged.hpp, if enough rows share its bias.
bool can_be_staged(const Target& target, const Fields& call);

// The variant as its kernel sees it.
const Family& family_of(const Variant& variant);
Config config_of(const Variant& variant);
Resources resources_of(const Variant& variant);

// Keeps only what the kernel's source depends on. In a variant, `shared_bias` is the row class.
Variant make_variant(const Target& target, const Fields& call, int kernel, bool many_rows,
                     bool exact);

// The kernels of one call, in launch order.
std::span<const int> kernels_of(const Fields& call);

// Their variants. `many_rows` says that enough rows share the bias to fill tiles of several rows.
std::vector<Variant> variants_of(const Target& target, const Fields& call, bool many_rows);
std::vector<Variant> all_variants(const Target& target, const Signature& signature);
Variant make_generic(const Variant& variant);

// ---- tile.cpp ----

extern const TuningSpace kTuningSpace;

// The tile that a variant has unless it was tuned. The variant's own tile is ignored.
Tile default_tile(Variant variant);

// ---- source.cpp ----

std::string name_kernel(const Variant& variant);
Source source_of(const Variant& variant);

}  // namespace attnjit::templates::attention
