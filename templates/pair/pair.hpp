// What the host sides of the pair layers share.
#pragma once

#include <initializer_list>

#include "templates/operation.hpp"
#include "templates/pair/kernels/weights.hpp"

namespace attnjit::templates::pair {

using namespace kernels::pair;
using kernels::kPanel;
using kernels::View;

// Every layer's lists begin with these.
enum Role : uint8_t { kX, kMask, kOut, kNormWeight, kNormBias, kOwnRoles };
enum Scalar : uint8_t { kEps, kResidual, kOwnScalars };
enum Kernel : uint8_t { kMeasure, kPack, kOwnKernels };
#define PAIR_TENSORS "x", "mask", "out", "norm_weight", "norm_bias"
#define PAIR_SCALARS "eps", "residual"
#define PAIR_KERNELS "measure", "pack"

// A layer's table names those that it has.
struct Fields {
  int32_t channels = 0;
  int32_t hidden = 0;
  int32_t heads = 0, head_dim = 0, tokens = 0;
  DType dtype = DType::kBF16;
  Precision precision = Precision::kFull;
  int32_t panels = 0;  // that a variant's kernel uses

  int width() const { return hidden + heads * head_dim; }
};

constexpr Field kChannelsField = {"channels", offsetof(Fields, channels), Field::kSize, "channels",
                                  1 << 16,    "the number of channels"};
constexpr Field kHiddenField = {"hidden", offsetof(Fields, hidden), Field::kSize, "hidden width",
                                1 << 16,  "the hidden width"};
constexpr Field kDTypeField = {
    "dtype", offsetof(Fields, dtype),           Field::kDType, "dtype", 0, "the dtype of x",
    {},      static_cast<int32_t>(DType::kBF16)};
constexpr Field kPrecisionField = {"precision", offsetof(Fields, precision), Field::kPrecision};

// ---- layout.cpp ----

// The extent of one of a tensor's dimensions, counted from the last. Throws if there is none.
int extent_of(const Problem& problem, int role, int from_last);

// Throws unless the tensor is there, with this shape and a float dtype.
void require_shape(const Problem& problem, int role, std::initializer_list<int64_t> shape);

// Throws unless the tensor's last dimension is dense and its lines start at multiples of 16 bytes.
void require_aligned(const Problem& problem, int role);

// A scalar that must be 0 or 1.
bool flag_of(const Problem& problem, int scalar);

// Completes the fields from x, checks them, and gives the plan its signature.
Fields sign(const Problem& problem, Plan& plan, Fields fields);

// Checks x, mask and out, and gives their views. If `square`, x is [..., N, N, channels]; else its
// rows are any sequence of positions with one stride. There are no strips if x is empty.
LayerArgs lay_out(const Target& target, const Problem& problem, Plan& plan, bool square);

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

// Plans the two launches that pack a layer's weights. They run on every call: that takes a few
// microseconds, and no change to a weight can go unseen.
class Packing {
 public:
  Packing(const Problem& problem, Plan& plan);

  // `weight_role` is followed by that of the bias. Either tensor may be absent.
  void add_norm(weights::Input norm, int weight_role, int width);

  // Takes the rows from `first_row` on.
  void add_matrix(int role, weights::Input input, const weights::Route& route, int first_row = 0,
                  int rows = 0);

  // Adds the launches, and points `layer` at what they write.
  void finish(const Target& target, int panels, LayerArgs& layer);

 private:
  void describe(weights::Array& array, int role, int first_row);

  const Problem& problem_;
  Plan& plan_;
  weights::Args& args_;
  int count_ = 0;
};

// Adds a launch on a new parameter, which begins as `layer`. Its panels start at number `first`.
void add_launch(Plan& plan, const Variant& variant, const LayerArgs& layer, int first,
                LayerArgs& args);
template <typename Args>
Args& add_launch(Plan& plan, const Variant& variant, const LayerArgs& layer, int first) {
  Args& args = plan.arguments.create<Args>();
  add_launch(plan, variant, layer, first, args);
  return args;
}

// ---- variants.cpp: members of Operation ----

// A kernel with no panels is the same for every signature.
Variant make_variant(const Target& target, const Signature& signature, int kernel, int panels = 0,
                     bool many_registers = false);

void check_width(std::string_view title, int width);
void check_fields(const Signature& signature);
std::string name_kernel(const Variant& variant);
Source source_of(const Variant& variant, size_t parameter_bytes);
Resources resources_of(const Variant& variant);
double block_count(const Variant& variant, Parameter parameter);
bool takes_tile(const Variant& variant);
std::vector<Signature> calls_of_model(const Signature& signature, bool backward);

// Adds the members that are the same for every layer.
template <typename Args>
constexpr Operation as_layer(Operation layer) {
  layer.kernel_name = name_kernel;
  layer.source = [](const Variant& variant) { return source_of(variant, sizeof(Args)); };
  layer.takes_tile = takes_tile;
  layer.model_calls = calls_of_model;
  return layer;
}

}  // namespace attnjit::templates::pair
