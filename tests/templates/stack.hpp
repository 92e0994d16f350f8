// An operation with no kernel of its own, whose plan is as long as a model's stack.
#pragma once

#include "templates/ops/attention/attention.hpp"

namespace attnjit::templates::stack {

enum Role : uint8_t { kX, kWeights, kPackedBias, kOut };
constexpr TensorSpec kTensors[] = {
    {"x", "rows heads tokens 32", TensorSpec::kDense, "fp32"},
    {"weights", "blocks layers 32", TensorSpec::kDense, "x"},
    {"packed_bias", "blocks heads room", TensorSpec::kDense, "x"},
    {"out", "rows heads tokens 32", TensorSpec::kDense | TensorSpec::kOutput, "x"}};

// Each block is some layers of channel_affine, in its own part of the workspace, and attention.
inline void plan_call(const Target& target, const Problem& problem, Plan& plan) {
  const auto& t = problem.tensors;
  const auto& shape = t[kX].shape;
  for (int block = 0; block < problem.extents["blocks"]; ++block) {
    const Plan::Scratch scratch(plan);
    const Tensor y = plan.take(DType::kF32, {shape[0], shape[1], shape[2], shape[3]});
    for (int layer = 0; layer < problem.extents["layers"]; ++layer) {
      const Tensor& input = layer > 0 ? y : block > 0 ? t[kOut] : t[kX];
      const Tensor weight = selected(selected(t[kWeights], 0, block), 0, layer);
      plan.call(target, {&find_operation("channel_affine"), {input, weight, {}, y}});
    }
    Problem attend{&attention::kOperation, {y, y, y}};
    attend.tensors[attention::kOut] = t[kOut];
    attend.tensors[attention::kPackedBias] = selected(t[kPackedBias], 0, block);
    plan.call(target, attend);
  }
}

inline std::vector<Variant> no_variants(const Target& /*target*/, const Signature& /*signature*/) {
  return {};
}

constexpr Operation kOperation = {
    .name = "stack", .tensors = kTensors, .plan = plan_call, .variants = no_variants};

// The shapes of its tensors, by role.
inline std::vector<std::vector<int64_t>> shapes(const Target& target, int blocks, int layers) {
  return {{3, 2, 40, 32},
          {blocks, layers, 32},
          {blocks, 2, attention::packed_bias_room(target, 2, 40, 40)},
          {3, 2, 40, 32}};
}

}  // namespace attnjit::templates::stack
