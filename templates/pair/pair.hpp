// What the host sides of the pair layers share.
#pragma once

#include "templates/operation.hpp"
#include "templates/pair/kernels/weights.hpp"

namespace attnjit::templates::pair {

using namespace kernels::pair;
using kernels::kPanel;
using kernels::View;

// Every layer's lists begin with these.
enum Role : uint8_t { kX, kMask, kOut, kPackedWeights, kNormWeight, kNormBias, kOwnRoles };
enum Scalar : uint8_t { kEps, kResidual, kOwnScalars };
enum Kernel : uint8_t { kMeasure, kPack, kOwnKernels };

// The last dimension of `packed_weights` is opaque. The others keep the sizes that x does not give.
#define PAIR_TENSORS(positions, packed_sizes, instead_of_out)                              \
  {"x", positions " channels", TensorSpec::kAligned},                                      \
      {"mask", positions, TensorSpec::kOptional | TensorSpec::kBroadcast, "mask"},         \
      {"out", positions " channels", TensorSpec::kOutput | TensorSpec::kAligned,           \
       "x",   instead_of_out,        "x"},                                                 \
      {"packed_weights", packed_sizes " room", TensorSpec::kOptional | TensorSpec::kDense, \
       "uint8"},                                                                           \
      optional_weight("norm_weight", "channels"), optional_weight("norm_bias", "channels")
#define PAIR_SCALARS \
  {"eps", ScalarSpec::kReal, 1e-5, 1e-30, 1}, { "residual", ScalarSpec::kFlag }
#define PAIR_KERNELS packing_kernel("measure"), packing_kernel("pack")

constexpr TensorSpec weight(std::string_view name, std::string_view shape) {
  return {.name = name, .shape = shape, .replaced_by = "packed_weights"};
}
constexpr TensorSpec optional_weight(std::string_view name, std::string_view shape) {
  return {name, shape, TensorSpec::kOptional, "float", "packed_weights"};
}

// A projection's bias. Only a composed layer has any, so no packing takes them.
constexpr TensorSpec offset(std::string_view name, std::string_view shape) {
  return {name, shape, TensorSpec::kOptional};
}

// A layer's table names those that it has.
struct Fields {
  int32_t channels = 0;
  int32_t hidden = 0;
  int32_t heads = 0, head_dim = 0, tokens = 0;
  DType dtype = DType::kBF16;
  Precision precision = Precision::kFull;
  int32_t panels = 0;  // that a variant's kernel uses
  int32_t offsets = 0, relu = 0, rms = 0;

  int width() const { return hidden + heads * head_dim; }
  bool is_full_fp32() const { return dtype == DType::kF32 && precision == Precision::kFull; }
};

constexpr int kWidthStep = 32, kWidest = 512;
constexpr Field width_field(std::string_view name, size_t offset, std::string_view label,
                            std::string_view title, int limit = kWidest) {
  return {name, offset, Field::kSize, label, limit, title, {}, 0, false, kWidthStep};
}
constexpr Field optional_switch(std::string_view name, size_t offset) {
  Field field = switch_field(name, offset);
  field.optional = true;
  return field;
}
constexpr Field kOffsetsField = optional_switch("offsets", offsetof(Fields, offsets));
constexpr Field kChannelsField =
    width_field("channels", offsetof(Fields, channels), "channels", "the number of channels");
constexpr Field kDTypeField = {
    "dtype", offsetof(Fields, dtype),           Field::kDType, "dtype", 0, "the dtype of x",
    {},      static_cast<int32_t>(DType::kBF16)};
constexpr Field kPrecisionField = {"precision", offsetof(Fields, precision), Field::kPrecision};

// ---- layout.cpp ----

// The sizes and views of x, mask and out, which are not empty. If `square`, x is [..., N, N,
// channels]; else its rows are any sequence of positions with one stride.
LayerArgs lay_out(const Problem& problem, bool square);

// Completes the plan's signature.
void settle_fields(const Problem& problem, Plan& plan);

// What a layer's launches begin with.
struct Layer : LayerArgs {
  int weights_source;  // of `panels` and `constants`
};

// Lays the call out, and sees to it that the layer's `panels` panels are packed.
Layer begin_layer(const Target& target, const Problem& problem, Plan& plan, bool square,
                  int panels);

// [planes, batch, rows, row] in the workspace. The planes are the view's columns.
View reserve_planar(Plan& plan, const LayerArgs& layer, int rows, int64_t row, int planes,
                    int element_bytes);

inline View moved(View view, int64_t bytes) {
  view.data = add_bytes(view.data, bytes);
  return view;
}

// Exchanges the rows and columns of x, mask and out.
void transpose(LayerArgs& args);

// ---- weights.cpp ----

// Sets "room", for packed weights of so many panels whose other dimensions multiply to `lines`.
void derive_room(const Target& target, int panels, int lines, Extents& extents);

// Plans a layer's packing operation: two launches, which take a few microseconds. They write the
// panels, and then the constants.
class Packing {
 public:
  Packing(const Problem& problem, Plan& plan);

  // `weight_role` is followed by that of the bias. Either tensor may be absent.
  void add_norm(weights::Input norm, int weight_role);
  void add_matrix(const Tensor& matrix, weights::Input input, const Route& route);

  // Adds the launches, of the kernels of `layer`.
  void finish(const Target& target, const Operation& layer, int panels);

 private:
  void describe(weights::Array& array, const Tensor& tensor);

  const Problem& problem_;
  Plan& plan_;
  weights::Args& args_;
  int count_ = 0;
};

int64_t panel_bytes(const Target& target, int panels);

// Adds a launch on a new parameter, which begins as `layer`. Its panels start at number `first`.
void add_launch(Plan& plan, const Variant& variant, const Layer& layer, int first, LayerArgs& args);
template <typename Args>
Args& add_launch(Plan& plan, const Variant& variant, const Layer& layer, int first) {
  Args& args = plan.arguments.create<Args>();
  add_launch(plan, variant, layer, first, args);
  return args;
}

// ---- variants.cpp ----

// A kernel with no panels is the same for every signature.
Variant make_variant(const Target& target, const Signature& signature, int kernel, int panels = 0,
                     bool many_registers = false);

// The parameters of the layers' tuning space.
struct Tiling {
  int waves;   // in a block
  int blocks;  // that must fit one compute unit; caps the registers

  // These are for AMD, and may be 0.
  int stages_ahead, hints;  // see Source
  int touches;              // the next strip is fetched into the cache
  int planar;               // positions in an access to trimul's planes, if not the usual number

  // These are for Hopper, and may be 0.
  int x_copies;  // of a strip of x in shared memory
  int buffered;  // trimul's planes or attention's results pass through it too
};

// Whether the fused kernels have a layer's widths, and whether they serve all of its call. Others
// are composed: see composed.hpp.
bool has_fused_widths(const Signature& signature);
bool is_fused(const Signature& signature);

// Throws unless there are fused kernels to pack for.
void check_packing(const Signature& signature);

// Those of one call with this signature.
std::vector<Variant> layer_variants(const Target& target, const Signature& signature);

std::string name_kernel(const Variant& variant);
Source source_of(const Variant& variant, size_t parameter_bytes);
Resources resources_of(const Variant& variant);
double block_count(const Variant& variant, Parameter parameter);
std::vector<Signature> calls_of_model(const Signature& signature, bool backward);

// A kernel whose waves own strips, in ops/*/kernels/NAME.hpp.
template <typename Args>
constexpr KernelSpec strip_kernel(std::string_view name) {
  return {name, [](const Variant& variant) { return source_of(variant, sizeof(Args)); },
          resources_of, block_count};
}
constexpr KernelSpec packing_kernel(std::string_view name) {
  return strip_kernel<weights::Args>(name);
}

}  // namespace attnjit::templates::pair
