#pragma once

#include <functional>
#include <string>
#include <vector>

#include "templates/check/placement.hpp"
#include "templates/operation.hpp"

namespace attnjit::harness {

// Each tier holds the ones before it.
enum class Tier : uint8_t {
  kSmall,    // fit for an emulator, a simulator or a sanitizer
  kDefault,  // seconds on a GPU
  kLarge,    // needs up to 40 GB of device memory
};

// What one output should hold, in the order of Tensors::lines(). With no values it is opaque.
struct Expected {
  std::vector<double> values;
  std::vector<double> slack;  // for each line, added to the bound
  double bound = 0;           // on the relative L2 error
  bool is_logarithm = false;  // the bound is then on each difference
  int measured_by = -1;       // if the values cancel to 0, the output whose size errors relate to
};
using Reference = std::vector<Expected>;  // by role

// A logarithm below this stands for any that is below -1e9.
constexpr double kMaskedScore = -1e30;

class Tensors;

// One call to check. A role is an index into the operation's tensors.
struct Case {
  std::string name, description;
  Tier tier = Tier::kSmall;
  bool sampled = false;  // only a few rows are compared with the reference
  int in_place = -1;     // the output that starts as a copy of tensor 0, and is passed for it
  uint64_t seed = 1;
  templates::Problem problem;      // without its tensors
  std::vector<Placement> tensors;  // by role
  std::vector<double> flops;       // of the forward pass, and of a backward pass if there is one
  std::function<void(Tensors&)> fill;
  std::function<Reference(const Tensors&)> reference;

  int passes() const { return static_cast<int>(flops.size()); }
  std::string_view name_of(int role) const { return problem.operation->tensors[role].name; }
};

// One of the calls that the presets mark for `attnjit bench`, at some length.
struct ModelCall {
  std::string name;
  templates::Signature signature;
  int tokens = 0, samples = 1, rows = 1;
  std::string mask;  // "padding", "random" or "none"; empty for a mixture
  bool shares_mask = false, backward = false;
};
using ModelCalls = std::vector<ModelCall> (*)(int tokens);

// An operation's checks. The folder check/ beside its code defines one as `kSuite`.
struct Suite {
  std::vector<Case> (*cases)(ModelCalls);      // names are unique, of the form "group/detail"
  std::vector<Case> (*random)(uint64_t seed);  // small, with seeded sizes; may be null
  Case (*of_model)(const ModelCall& call);     // at full size, for `bench` and `tune`

  // If no preset marks a call for those, the fields of one that they know by the operation's name.
  std::string_view timed;
};

}  // namespace attnjit::harness
