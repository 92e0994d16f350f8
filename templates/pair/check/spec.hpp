// What the checks of the pair layers share.
#pragma once

#include <functional>
#include <map>

#include "templates/check/tensors.hpp"
#include "templates/pair/pair.hpp"

namespace attnjit::templates::pair {

using namespace harness;

enum class Values : uint8_t {
  kNormal,
  kLarge,         // x of 1e4
  kOutlier,       // one channel is 1,000 times the rest
  kZeroRows,      // some positions are all zeros
  kLargeWeights,  // a product or a hidden value would pass the range of float16
  kSmallWeights,  // and would be subnormal there
};
enum class Masking : uint8_t { kNone, kPadding, kRandom };

struct Spec {
  std::string name;
  Fields fields;      // `tokens` is N in every layer
  bool full = false;  // precision
  int batch = 1, samples = 1;
  bool other_way = false;  // the ending node, or incoming edges
  bool transpose_bias = false;
  bool residual = true, in_place = false;
  bool strided = false;   // x is transposed and has gaps, and so have the weights
  bool in_parts = false;  // as if memory were short
  Values values = Values::kNormal;
  Masking mask = Masking::kRandom;
  DType mask_dtype = DType::kF32, weight_dtype = DType::kF32;
  Tier tier = Tier::kSmall;
  bool sampled = false;
  uint64_t seed = 1;
};

// The inputs of a case in float64.
class Inputs {
 public:
  Inputs(const Tensors& tensors, bool rms);

  // The norm with the weight and bias from this role on, and the product with a matrix.
  Line normalise(Line x, int weight_role) const;
  Line project(const Line& x, int role, int offset_role = -1) const;

  // Equal lines of x have one number, so that a large case works out what follows from each once.
  struct Position {
    int line;
    double mask;
  };
  Position at(const Index& row, int i, int j, bool transposed = false) const;
  template <typename Derive>
  std::vector<Line> for_each_line(Derive derive) const {
    std::vector<Line> results;
    for (const Line& x : lines_) results.push_back(derive(normalise(x, kNormWeight)));
    return results;
  }
  const Line& x(int number) const { return lines_[number]; }

 private:
  Index shape_;
  bool rms_;
  std::vector<Line> lines_;
  std::vector<Position> positions_;
  std::map<int, std::vector<Line>> weights_;
};

// What a layer adds to the checks.
struct Checks {
  const Operation& operation;
  std::span<const Fields> widths;  // those of the models, the usual one first

  std::span<const Fields> composed_widths;  // a narrow one, and then those of other models

  // Rows and columns of each of its own tensors; one row makes a vector, and none an absent tensor.
  std::vector<std::array<int, 2>> (*shapes)(const Fields&);
  void (*set_scalars)(const Spec&, Problem&);
  double (*flops)(const Fields&);  // for one position

  // Gives a function from a position to its update.
  using Update = std::function<Line(const Index& row, int i, int j)>;
  Update (*reference)(const Spec&, const Inputs&);
};

Case make_case(const Checks& layer, const Spec& spec);

// The members of a Suite.
std::vector<Case> all_cases(const Checks& layer);
std::vector<Case> random_case(const Checks& layer, uint64_t seed);
Case model_case(const Checks& layer, const ModelCall& call);

template <const Checks& kLayer>
constexpr Suite kSuiteOf = {[](ModelCalls) { return all_cases(kLayer); },
                            [](uint64_t seed) { return random_case(kLayer, seed); },
                            [](const ModelCall& call) { return model_case(kLayer, call); }};

}  // namespace attnjit::templates::pair
