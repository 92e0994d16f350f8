#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "templates/plan.hpp"

namespace attnjit::templates {

// A word of a preset that sets fields: `mask: pair` stands for "pair_mask=1".
struct Shorthand {
  std::string_view key, word, fields;
};

// What one block of a kernel takes.
struct Resources {
  int threads = 0;
  int shared_bytes = 0;
  int blocks = 1;  // that must fit one compute unit

  // For each kernels::TensorMap that the parameter begins with, the lines of a box; then zeros.
  std::array<int, 2> box_lines{};
};

// What the generator makes a kernel's text from.
struct Source {
  const Family& family;
  std::string file;                // defines run_kernel(const Args&)
  std::string configuration;       // stands for `#include <configuration>`; the same for any length
  std::array<int, 4> fixed_sizes;  // what the kernel's fixed_size() gives
  size_t parameter_bytes;
};

// All that the planner, the runtime and the tools know of an operation. Its folder in ops/ defines
// one as `kOperation`.
struct Operation {
  std::string_view name;
  std::span<const std::string_view> tensors;  // in the order of Problem::tensors
  std::span<const std::string_view> scalars;
  std::span<const std::string_view> kernels;  // Variant::kernel is an index here
  std::span<const Field> fields;
  std::span<const Shorthand> shorthands;

  // Checks the problem and fills the plan, without allocating.
  void (*plan)(const Target&, const Problem&, Plan&);

  // Every variant that a call may launch, whatever its row count. The main kernel comes first.
  std::vector<Variant> (*variants)(const Target&, const Signature&);

  std::string (*kernel_name)(const Variant&);
  Source (*source)(const Variant&);
  Resources (*resources)(const Variant&);
  double (*blocks)(const Variant&, Parameter);

  // The rest may be null.

  // Throws for fields that do not go together.
  void (*validate)(const Signature&);

  // Completes a variant whose lengths were just set to 0.
  Variant (*make_generic)(const Variant&);

  // Whether the kernel can run with this tile, if the target has the resources.
  bool (*takes_tile)(const Variant&);

  // The calls that a model makes for one line of its preset.
  std::vector<Signature> (*model_calls)(const Signature&, bool backward);
};

std::span<const Operation* const> operations();

// Throws for an unknown name.
const Operation& find_operation(std::string_view name);

}  // namespace attnjit::templates
