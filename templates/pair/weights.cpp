// Plans the packing of a layer's weights.
#include "templates/pair/pair.hpp"

namespace attnjit::templates::pair {

Packing::Packing(const Problem& problem, Plan& plan)
    : problem_(problem), plan_(plan), args_(plan.arguments.create<weights::Args>()) {
  // All that follows starts on a cache line. Stores of part of one take up to twice as long.
  plan.workspace -= plan.workspace % kWorkspacePeriod;
  plan.workspace_bytes = kWorkspacePeriod;
}

void Packing::describe(weights::Array& array, int role, int first_row) {
  const Tensor& tensor = problem_.tensors[role];
  array = {add_bytes(tensor.data, first_row * tensor.strides[0] * size_of(tensor.dtype)),
           tensor.strides[0], tensor.strides[tensor.rank - 1], static_cast<int>(tensor.dtype)};
  plan_.arguments.note(array.data, role);
}

void Packing::add_norm(weights::Input norm, int weight_role, int width) {
  for (int i = 0; i < 2; ++i) {
    if (!problem_.tensors[weight_role + i]) continue;
    require_shape(problem_, weight_role + i, {width});
    describe(args_.norms[norm][i], weight_role + i, 0);
  }
}

void Packing::add_matrix(int role, weights::Input input, const weights::Route& route, int first_row,
                         int rows) {
  weights::Weight& weight = args_.weights[count_++];
  weight = {.rows = rows != 0 ? rows : extent_of(problem_, role, 1),
            .depth = extent_of(problem_, role, 0),
            .input = input,
            .route = route};
  describe(weight.values, role, first_row);
}

void Packing::finish(const Target& target, int panels, LayerArgs& layer) {
  plan_.reserve(args_.panels,
                int64_t{panels} * kernels::panel_shape(target.family.arch).term_bytes());
  plan_.reserve(args_.constants, sizeof(Constants));
  plan_.reserve(args_.measures, kMaxWeights * sizeof(weights::Measures));
  layer.panels = args_.panels;
  layer.constants = args_.constants;
  for (const int kernel : {kMeasure, kPack})
    plan_.add(make_variant(target, plan_.signature, kernel));
}

void add_launch(Plan& plan, const Variant& variant, const LayerArgs& layer, int first,
                LayerArgs& args) {
  plan.add(variant);
  args = layer;
  args.panels += ptrdiff_t{first} * kernels::panel_shape(variant.target->family.arch).term_bytes();
  args.panel_count = variant.signature.as<Fields>().panels;
  for (const auto& [role, view] :
       {std::pair(kX, &args.x), {kMask, &args.mask}, {kOut, &args.out}}) {
    if (view->data != nullptr) plan.arguments.note(view->data, role);
  }
  plan.arguments.note(args.panels, kWorkspace);
  plan.arguments.note(args.constants, kWorkspace);
}

}  // namespace attnjit::templates::pair
