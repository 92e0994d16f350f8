#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "templates/check/compare.hpp"

namespace attnjit::harness {

using templates::Variant;

struct Result {
  std::vector<Comparison> comparisons;
  std::vector<std::string> failures;

  bool passed() const { return failures.empty(); }
};

// A case set up on an executor, to be run and checked any number of times.
class Trial {
 public:
  // Without guards, each tensor ends where its allocation does, so a memory checker sees overruns.
  Trial(Executor& executor, const Case& c, bool guards);

  const templates::Plan& plan(int pass) const { return plans_[pass]; }

  // Launches `variants` in place of the plan's own from number `first` on, and checks nothing.
  void launch(int pass, std::span<const Variant> variants, size_t first = 0);

  // Poisons the outputs and the workspace, launches, and adds what it finds to `result`. The first
  // run of a pass is compared with the reference, and later ones with its bits. The backward pass
  // reads what the forward pass wrote.
  void check(int pass, std::span<const Variant> variants, Result& result);

 private:
  void check_writes(int role, bool first, Result& result) const;
  void check_surroundings(Result& result) const;

  Executor& executor_;
  Tensors tensors_;
  Reference reference_;
  Allocation workspace_;
  std::vector<templates::Plan> plans_;
  std::array<std::optional<Operand::Pages>, templates::kMaxTensors> first_bits_;
  uint64_t runs_ = 0;
};

enum class Lengths : uint8_t {
  kExact,
  kGeneric,
  kBoth,  // exact, then generic, which must give the same bits
};

// The plan of one pass, with no memory behind it.
templates::Plan dry_plan(const templates::Target& target, const Case& c, int pass);

// Throws unless the pass's plan, moved to other addresses, is the plan for those. The runtime
// reuses plans in that way.
void check_relocation(const templates::Target& target, const Case& c, int pass);

// The kernels that run_case() launches, with repeats.
std::vector<Variant> variants_needed(const templates::Target& target, const Case& c,
                                     Lengths lengths);

// The device memory that the case takes.
size_t bytes_needed(const templates::Target& target, const Case& c);

// Runs and checks the case's passes. Errors of the planner and the executor are thrown.
Result run_case(Executor& executor, const Case& c, Lengths lengths, bool guards);

}  // namespace attnjit::harness
