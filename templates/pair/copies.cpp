// The launches of the composed layers' own kernels.
#include <fmt/format.h>

#include <cmath>

#include "templates/pair/composed.hpp"
#include "templates/pair/kernels/copy_args.hpp"

namespace attnjit::templates::pair {
namespace {

enum CopyKernel : uint8_t { kScale, kTurn, kTurnHalves, kCalibrate };

Source copy_source(const Variant& variant) {
  return {
      .family = variant.target->family,
      .file = fmt::format("templates/pair/kernels/{}.hpp", variant.role()),
      .parameter_bytes = variant.kernel == kCalibrate ? sizeof(CalibrationArgs) : sizeof(CopyArgs)};
}

double matrices_of(const CopyArgs& args) {
  return 1.0 * args.shape.outers * args.shape.inners * args.shape.rows * args.shape.heads;
}

double scaling_blocks(const Variant& /*variant*/, Parameter parameter) {
  const auto& args = parameter.as<CopyArgs>();
  return std::ceil(matrices_of(args) * args.positions * args.columns / kernels::kHelperThreads);
}

double turning_blocks(const Variant& /*variant*/, Parameter parameter) {
  const auto& args = parameter.as<CopyArgs>();
  return matrices_of(args) * kernels::ceil_div(args.padded_positions, kTurnPositions) *
         kernels::ceil_div(args.columns, kTurnColumns);
}

constexpr KernelSpec kCopyKernels[] = {
    {"scale", copy_source, [](const Variant&) { return Resources{kernels::kHelperThreads}; },
     scaling_blocks},
    {"turn", copy_source,
     [](const Variant&) {
       return Resources{kernels::kHelperThreads, kTurnPositions * (kTurnColumns + 1) * 4};
     },
     turning_blocks},
    {"turn_halves", copy_source,
     [](const Variant&) {
       return Resources{kernels::kHelperThreads, kTurnColumns * (kTurnPositions + 2) * 2};
     },
     turning_blocks},
    {"calibrate", copy_source, [](const Variant&) { return Resources{kernels::kHelperThreads}; },
     [](const Variant&, Parameter) { return 1.0; }}};

// No call names it. It owns the kernels, so that all layers share them in the cache.
constexpr Operation kCopies = {.name = "pair", .kernels = kCopyKernels};

// The extent and the stride of one of a view's six dimensions.
Step step_of(const Tensor& tensor, int dimension) {
  const int own = dimension - (6 - tensor.rank);
  return own < 0 ? Step{1, 0} : Step{tensor.shape[own], tensor.strides[own]};
}

void add_copy(const Target& target, Plan& plan, const Copy& copy, CopyKernel kernel) {
  auto& args = plan.launch<CopyArgs>({&target, {&kCopies}, {}, kernel});
  for (const auto& [view, tensor] : {std::pair(&args.from, &copy.from),
                                     {&args.gate, &copy.gate},
                                     {&args.factor, &copy.factor},
                                     {&args.to, &copy.to}}) {
    if (!*tensor) continue;
    const auto stride = [&](int d) { return step_of(*tensor, d).stride; };
    plan.bind(*view,
              {tensor->data, stride(0), stride(1), stride(2), stride(3), stride(4), stride(5)},
              tensor->source);
  }
  const auto extent = [&](int d) { return static_cast<int>(step_of(copy.to, d).extent); };
  args.shape = {extent(0), extent(1), extent(2), extent(3)};
  args.padded_positions = extent(4);
  args.positions = copy.from ? static_cast<int>(step_of(copy.from, 4).extent) : extent(4);
  args.columns = extent(5);
  args.factor_type = static_cast<int>(copy.factor.dtype);
  args.offset = static_cast<float>(copy.offset);
  args.gain = static_cast<float>(copy.gain);
}

}  // namespace

Tensor strided(Tensor tensor, std::initializer_list<Step> steps) {
  tensor.rank = 0;
  for (const Step& step : steps) {
    tensor.shape[tensor.rank] = step.extent;
    tensor.strides[tensor.rank++] = step.stride;
  }
  return tensor;
}

void add_scaling(const Target& target, Plan& plan, const Copy& copy) {
  add_copy(target, plan, copy, kScale);
}
void add_turn(const Target& target, Plan& plan, const Copy& copy) {
  add_copy(target, plan, copy, copy.to.dtype == DType::kF16 ? kTurnHalves : kTurn);
}

CalibrationArgs& add_calibration(const Target& target, Plan& plan) {
  return plan.launch<CalibrationArgs>({&target, {&kCopies}, {}, kCalibrate});
}

}  // namespace attnjit::templates::pair
