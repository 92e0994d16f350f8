// A call of a pair layer, with the names that docs/pair-layers.md gives.
#pragma once

#include <map>

#include "host.hpp"

namespace attnjit::mocks {

constexpr const char* kPairLayers[] = {"transition", "trimul", "triangle_attention"};

// Each tensor has an address of its own, from `base` on, and no memory behind it.
struct PairCall {
  struct Given {
    std::vector<int64_t> shape, strides;
    DLDataType dtype = {kDLBfloat, 16, 1};
    uintptr_t offset = 0;
  };

  PairCall(const std::string& name, int64_t tokens, int64_t channels = 128, int64_t hidden = 128)
      : operation(name) {
    for (const char* pair : {"x", "out"}) add(pair, {tokens, tokens, channels});
    add("mask", {tokens, tokens});
    for (const char* vector : {"norm_weight", "norm_bias"}) add(vector, {channels});
    add("out_weight", {channels, hidden});
    if (name == "triangle_attention") {
      for (const char* matrix : {"q_weight", "k_weight", "v_weight", "gate_weight"})
        add(matrix, {hidden, channels});
      add("bias_weight", {4, channels});
      return;
    }
    for (const char* matrix : {"a_weight", "b_weight"}) add(matrix, {hidden, channels});
    if (name == "transition") return;
    for (const char* matrix : {"a_gate_weight", "b_gate_weight"}) add(matrix, {hidden, channels});
    add("gate_weight", {channels, channels});
    for (const char* vector : {"out_norm_weight", "out_norm_bias"}) add(vector, {hidden});
  }

  Given& add(const std::string& name, std::vector<int64_t> shape) {
    return tensors[name] = {.shape = std::move(shape), .offset = added_++ << 35};
  }

  // Valid until the call is changed.
  const attnjit_call* get() {
    views_.clear();
    views_.reserve(tensors.size());
    named_.clear();
    for (auto& [name, t] : tensors) {
      views_.push_back({reinterpret_cast<void*>(base + t.offset), device,
                        static_cast<int>(t.shape.size()), t.dtype, t.shape.data(),
                        t.strides.empty() ? nullptr : t.strides.data()});
      named_.push_back({name.c_str(), &views_.back()});
    }
    call_ = {sizeof call_,   operation.c_str(), named_.data(), named_.size(),
             scalars.data(), scalars.size(),    precision,     part};
    return &call_;
  }

  attnjit_status run(Runtime& runtime) {
    return attnjit_call_run(runtime.get(), get(), reinterpret_cast<void*>(base + workspace_offset),
                            SIZE_MAX, nullptr);
  }

  std::string operation;
  std::map<std::string, Given> tensors;
  std::vector<attnjit_scalar> scalars;
  attnjit_precision precision = ATTNJIT_PRECISION_FULL;
  size_t part = 0;
  DLDevice device = kMi300;
  uintptr_t base = 0x5aUL << 40, workspace_offset = 24UL << 35;

 private:
  uintptr_t added_ = 0;
  std::vector<DLTensor> views_;
  std::vector<attnjit_tensor> named_;
  attnjit_call call_{};
};

}  // namespace attnjit::mocks
