#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "templates/plan.hpp"
#include "templates/schema.hpp"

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
  int hints = 0;         // on AMD: a set of kernels::Hint
  int stages_ahead = 0;  // on AMD: how many a ring fetches into registers; 0 stands for 1
};

struct KernelSpec {
  std::string_view name;
  Source (*source)(const Variant&);
  Resources (*resources)(const Variant&);
  double (*blocks)(const Variant&, Parameter);  // a launch of none is left out
};

// All that the planner, the runtime, the tools and the bindings know of an operation. Its folder in
// ops/ defines one as `kOperation`.
struct Operation {
  std::string_view name;
  std::span<const TensorSpec> tensors;  // in the order of Problem::tensors
  std::span<const ScalarSpec> scalars;
  std::span<const KernelSpec> kernels;  // Variant::kernel is an index here
  std::span<const Field> fields;

  // Fills the plan, for a problem that has passed check_call().
  void (*plan)(const Target&, const Problem&, Plan&);

  // ---- The rest may be left out ----

  // The operation that writes a packed form of some of the inputs, for this one to read.
  const Operation* packing;

  // Sets the extents that no input gives, such as the size of a packed tensor.
  void (*derive)(const Target&, const Signature&, Extents&);

  // Throws for fields that do not go together.
  void (*validate)(const Signature&);

  // Every variant that a call may launch, whatever its row count, the main kernel first. By default
  // example_variants().
  std::vector<Variant> (*variants)(const Target&, const Signature&);

  // Completes a variant whose lengths were just set to 0.
  Variant (*make_generic)(const Variant&);

  std::string (*kernel_name)(const Variant&);

  // The calls that a model makes for one line of its preset, and the words that such a line takes.
  std::vector<Signature> (*model_calls)(const Signature&, bool backward);
  std::span<const Shorthand> shorthands;

  bool checks_shapes;  // `plan` does, since the schema cannot say it all; it sets the signature too
};

// The rows of the table in operations.hpp.
std::span<const Operation* const> operations();

// Those, and then their packings.
std::span<const Operation* const> all_operations();

// Throws for an unknown name.
const Operation& find_operation(std::string_view name);

}  // namespace attnjit::templates
