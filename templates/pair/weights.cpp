// Plans the packing of a layer's weights.
#include "templates/pair/pair.hpp"

namespace attnjit::templates::pair {

int64_t panel_bytes(const Target& target, int panels) {
  return int64_t{panels} * kernels::panel_shape(target.family.arch).term_bytes();
}

void derive_room(const Target& target, int panels, int lines, Extents& extents) {
  const int64_t bytes = panel_bytes(target, panels) + int{sizeof(Constants)};
  extents.set("room", kernels::ceil_div<int64_t>(bytes, lines));
}

Packing::Packing(const Problem& problem, Plan& plan)
    : problem_(problem), plan_(plan), args_(plan.arguments.create<weights::Args>()) {}

void Packing::describe(weights::Array& array, const Tensor& tensor) {
  array = {nullptr, tensor.strides[0], tensor.strides[tensor.rank - 1],
           static_cast<int>(tensor.dtype)};
  plan_.bind(array.data, tensor);
}

void Packing::add_norm(weights::Input norm, int weight_role) {
  for (int i = 0; i < 2; ++i) {
    if (const Tensor& vector = problem_.tensors[weight_role + i])
      describe(args_.norms[norm][i], vector);
  }
}

void Packing::add_matrix(const Tensor& matrix, weights::Input input, const Route& route) {
  weights::Weight& weight = args_.weights[count_++];
  weight = {.rows = static_cast<int>(matrix.shape[0]),
            .depth = static_cast<int>(matrix.shape[1]),
            .input = input,
            .route = route};
  describe(weight.values, matrix);
}

void Packing::finish(const Target& target, const Operation& layer, int panels) {
  const Tensor& packed = problem_.tensors[kPackedWeights];
  plan_.bind(args_.panels, packed);
  plan_.bind(args_.constants, reinterpreted(packed, panel_bytes(target, panels), DType::kU8, {}));
  plan_.reserve(args_.measures, kMaxWeights * sizeof(weights::Measures));
  for (const int kernel : {kMeasure, kPack}) plan_.add(make_variant(target, {&layer}, kernel));
}

void add_launch(Plan& plan, const Variant& variant, const Layer& layer, int first,
                LayerArgs& args) {
  plan.add(variant);
  args = static_cast<const LayerArgs&>(layer);
  args.panels += panel_bytes(*variant.target, first);
  args.panel_count = variant.signature.as<Fields>().panels;
  for (const auto& [role, view] :
       {std::pair(kX, &args.x), {kMask, &args.mask}, {kOut, &args.out}}) {
    plan.arguments.note(view->data, role);
  }
  plan.arguments.note(args.panels, layer.weights_source);
  plan.arguments.note(args.constants, layer.weights_source);
}

}  // namespace attnjit::templates::pair
