// The launches of prologues and products.
#include <algorithm>

#include "support/error.hpp"
#include "templates/gemm/operands.hpp"
#include "templates/gemm/variants.hpp"

namespace attnjit::templates::gemm {
namespace {

using kernels::ceil_div;
using kernels::round_up;
using kernels::gemm::PrepareArgs;
using kernels::gemm::ProductArgs;

int extent(const Tensor& tensor, Axis axis) {
  constexpr int64_t kLargest = int64_t{1} << 30;
  const int64_t count = as_matrices(tensor).shape[axis];
  if (count > kLargest) {
    fail(ErrorCode::kUnsupported, "a matrix product has an extent of {}, and the limit is {}",
         count, kLargest);
  }
  return static_cast<int>(count);
}

PrepareArgs& launch_prepare(const Target& target, Plan& plan, const Tensor& source,
                            const Prologue& prologue, const Operand& into, bool may_fix_columns) {
  const auto suits = [](const Tensor& weights) {
    return !weights || (weights.dtype == DType::kF32 && has_aligned_rows(weights));
  };
  const bool aligned = has_aligned_rows(source) && suits(prologue.scale) && suits(prologue.shift);
  // Models' widths get a kernel of their own, if a lane can hold its share.
  const int columns = extent(source, kColumns);
  const int most = (prologue.scale ? 32 : 48) * target.family.arch.wave_size;
  const bool fixes_columns = may_fix_columns && aligned && columns % 128 == 0 && columns <= most;
  const auto norm = prologue.rms ? PrepareKind::kRmsNorm : PrepareKind::kNorm;
  const PrepareKind kind = {{aligned ? static_cast<int>(source.dtype) : kernels::kNone, into.terms,
                             fixes_columns ? columns : 0},
                            (prologue.normalises ? norm : 0) |
                                (prologue.scale ? PrepareKind::kScale : 0) |
                                (prologue.shift ? PrepareKind::kShift : 0)};

  auto& args = plan.launch<PrepareArgs>({&target, Signature::of(kPrologues, kind)});
  bind(plan, args.source, source);
  bind(plan, args.scale, prologue.scale);
  bind(plan, args.shift, prologue.shift);
  bind(plan, args.operand, into.numbers);
  bind(plan, args.units, into.units);
  args.shared_rows = shared_rows(prologue.samples);
  args.outers = extent(into.numbers, kOuter);
  args.inners = extent(into.numbers, kInner);
  args.rows = extent(source, kRows);
  args.columns = columns;
  args.factors = into.factors;
  args.eps = static_cast<float>(prologue.eps);
  return args;
}

// Room for operands like `like`, but for one matrix along a dimension that it is broadcast in.
Operand take_like(Plan& plan, const Tensor& like, int terms, int factors) {
  const Tensor t = as_matrices(like);
  const int64_t outers = t.strides[kOuter] == 0 ? 1 : t.shape[kOuter];
  const int64_t inners = t.strides[kInner] == 0 ? 1 : t.shape[kInner];
  const PackedOperand layout = {t.shape[kRows], t.shape[kColumns], terms, factors};
  Operand operand = layout.in(plan.take(DType::kU8, {outers * inners, layout.end()}));
  for (Tensor* part : {&operand.numbers, &operand.units, &operand.bias}) {
    part->shape[kOuter] = outers;
    part->shape[kInner] = inners;
    part->strides[kOuter] = part->strides[kInner] * inners;
  }
  return operand;
}

// A vector with a float for each row of b, as a row of the product.
Tensor as_row(const Tensor& column) {
  return column ? transposed(as_matrices(column), kRows, kColumns) : column;
}

// The parts into which a depth is split. They follow from the sizes alone, so that no tile or GPU
// changes a result's bits.
int split_depth_for(const ProductArgs& args) {
  constexpr double kEnoughTiles = 128;
  constexpr int kLeastDepth = 1024, kWholeSteps = 256;  // of any main loop
  const double tiles = static_cast<double>(args.outers) * args.inners * ceil_div(args.rows, 64) *
                       ceil_div(args.columns, 64);
  const int depth = round_up(args.depth, kernels::kMmaK);  // as it is once prepared
  const int splits =
      std::min(static_cast<int>(kEnoughTiles / std::max(tiles, 1.0)), depth / kLeastDepth);
  return round_up(ceil_div(depth, std::max(splits, 1)), kWholeSteps);
}

constexpr Work kLargeWork = {1024, 1024, 1024, 128, 128};

// One product, from its sizes to its launches.
class Product {
 public:
  Product(const Target& target, Plan& plan, int compute_units, const Operand& a, const Operand& b,
          const Tensor& out)
      : target_(target), plan_(plan), a_(a), b_(b), out_(out) {
    sizes_.outers = extent(out, kOuter);
    sizes_.inners = extent(out, kInner);
    sizes_.rows = extent(out, kRows);
    sizes_.columns = extent(b.numbers, kRows);
    sizes_.out_columns = extent(out, kColumns);
    sizes_.depth = sizes_.split_depth = extent(a.numbers, kColumns);
    sizes_.splits = 1;
    sizes_.compute_units = compute_units;
    sizes_.chiplets = chiplets_of(target, compute_units);
    // Row after row of tiles is as good as bands, and quicker to count, if a cache holds all of b.
    const int64_t cached_bytes = target.vendor == Vendor::kAmd ? 1 << 20 : 10 << 20;
    sizes_.band = int64_t{2} * sizes_.columns * sizes_.depth <= cached_bytes ? 1 : 8;
  }

  ProductArgs& launch(const Epilogue& epilogue, int steps) {
    const auto suits = [&](const Tensor& read, DType dtype) {
      return !read || (read.dtype == dtype && has_aligned_rows(read));
    };
    const bool aligned = has_aligned_rows(out_) &&
                         (steps == 0 || sizes_.out_columns % kGroup == 0) &&
                         suits(epilogue.gate, DType::kF32) && suits(epilogue.residual, out_.dtype);
    const ProductKind kind = {a_.numbers.dtype,
                              a_.terms,
                              is_transposed(a_.numbers),
                              is_transposed(b_.numbers),
                              aligned ? out_.dtype : DType::kNone,
                              b_.factors,
                              steps};
    one_tile_ = epilogue.one_tile;
    if (epilogue.may_split) sizes_.split_depth = split_depth_for(sizes_);
    sizes_.splits = ceil_div(sizes_.depth, sizes_.split_depth);
    ProductArgs& args = sizes_.splits == 1 ? launch_product(kind) : launch_in_parts(kind);
    bind(plan_, args.out, out_);
    bind(plan_, args.row_units, a_.units);
    bind(plan_, args.column_units, as_row(b_.units));
    bind(plan_, args.bias, as_row(b_.bias));
    bind(plan_, args.gate, epilogue.gate);
    bind(plan_, args.residual, epilogue.residual);
    args.shared_rows = shared_rows(epilogue.samples);
    args.sigmoid_columns = epilogue.sigmoid_columns;
    return args;
  }

 private:
  ProductArgs& launch_product(const ProductKind& kind) {
    const Work work = {sizes_.rows, sizes_.columns, sizes_.split_depth,
                       int64_t{sizes_.outers} * sizes_.inners * sizes_.splits,
                       sizes_.compute_units};
    ProductArgs& args =
        plan_.launch<ProductArgs>(product_variant(target_, kind, one_tile_ ? kLargeWork : work)) =
            sizes_;
    bind(plan_, args.a, a_.numbers);
    bind(plan_, args.b, b_.numbers);
    if (target_.family.arch.warpgroup_waves > 1) {
      bind(plan_, args.maps[0], a_.numbers);
      bind(plan_, args.maps[1], b_.numbers);
    }
    return args;
  }

  // Gives the parameter of the kernel that adds the parts up.
  ProductArgs& launch_in_parts(const ProductKind& kind) {
    const Plan::Scratch scratch(plan_);
    const int columns = round_up(sizes_.columns, kGroup);
    const Tensor parts = plan_.take(
        DType::kF32, {sizes_.splits, sizes_.outers, sizes_.inners, sizes_.rows, columns});
    sizes_.split_stride = parts.strides[0];
    ProductArgs& each = launch_product(
        {kind.type, kind.terms, kind.a_transposed, kind.b_transposed, DType::kF32, 1, 0});
    bind(plan_, each.out, selected(parts, 0, 0));
    each.out_columns = columns;

    const ProductKind summing = {
        .out_type = kind.out_type, .factors = kind.factors, .steps = kind.steps};
    ProductArgs& args =
        plan_.launch<ProductArgs>({&target_, Signature::of(kProducts, summing), {}, kSumSplits}) =
            sizes_;
    bind(plan_, args.partial_sums, selected(parts, 0, 0));
    return args;
  }

  const Target& target_;
  Plan& plan_;
  const Operand &a_, &b_;
  const Tensor& out_;
  bool one_tile_ = false;
  ProductArgs sizes_{};  // with no pointer
};

}  // namespace

Planner::Planner(const Target& target, const Problem& problem, Plan& plan)
    : target_(target),
      plan_(plan),
      compute_units_(problem.compute_units != 0 ? problem.compute_units : target.compute_units) {}

Operand Planner::take(const Tensor& like, int terms) {
  Operand operand = take_like(plan_, like, terms, 1);
  operand.bias = {};
  return operand;
}

Operand Planner::take(int64_t rows, int64_t depth, int terms) {
  return take(dense_tensor(nullptr, DType::kF32, std::array{rows, depth}), terms);
}

void Planner::prepare(const Tensor& source, const Prologue& prologue, const Operand& into) {
  launch_prepare(target_, plan_, source, prologue, into, /*may_fix_columns=*/true);
}

void Planner::prepare_weights(const Tensor& weight, const Tensor& scale, const Tensor& bias,
                              const Operand& into, int factor) {
  const int64_t first = int64_t{factor} * kGroup;
  const Operand own = rows_of(into, first, extent(into.numbers, kRows) - first);
  PrepareArgs& args =
      launch_prepare(target_, plan_, weight, {.scale = scale}, own, /*may_fix_columns=*/false);
  bind(plan_, args.bias, as_row(bias));
  bind(plan_, args.bias_copy, own.bias);
}

Operand Planner::take_weights(std::initializer_list<Tensor> factors, const Tensor& bias,
                              int terms) {
  const int count = static_cast<int>(factors.size());
  // The last factor may have a batch where the first has none.
  const Operand weights = take_like(plan_, factors.end()[-1], terms, count);
  for (int f = 0; const Tensor& weight : factors) {
    prepare_weights(weight, {}, f + 1 == count ? bias : Tensor{}, weights, f);
    ++f;
  }
  return weights;
}

void Planner::multiply(const Operand& a, const Operand& b, const Tensor& out,
                       const Epilogue& epilogue) {
  constexpr int kActivations[] = {0, ProductKind::kRelu, ProductKind::kSaturate,
                                  ProductKind::kSigmoid, ProductKind::kGlu};
  const int steps = (b.units ? ProductKind::kScale : 0) |
                    (epilogue.adds_bias ? ProductKind::kBias : 0) |
                    kActivations[epilogue.activation] | (epilogue.gate ? ProductKind::kGate : 0) |
                    (epilogue.residual ? ProductKind::kResidual : 0);
  Product(target_, plan_, compute_units_, a, b, out).launch(epilogue, steps);
}

void Planner::multiply_into_operand(const Operand& a, const Operand& b, const Operand& out,
                                    bool one_tile) {
  Product product(target_, plan_, compute_units_, a, b, out.numbers);
  bind(plan_, product.launch({.one_tile = one_tile}, ProductKind::kSwigluOperand).out_units,
       out.units);
}

}  // namespace attnjit::templates::gemm
