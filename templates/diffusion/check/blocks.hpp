// What the checks of diffusion's stacks share.
#pragma once

#include "templates/check/algebra.hpp"
#include "templates/check/plain_case.hpp"
#include "templates/diffusion/blocks.hpp"

namespace attnjit::templates::diffusion {

using namespace harness;

enum class Inputs : uint8_t {
  kNormal,
  kLarge,         // x and the conditioning are 1e4, and the updates as large
  kOutlier,       // one channel of x and of the conditioning is 1,000 times the rest
  kLargeWeights,  // q, v and the hidden values would pass the range of float16
  kSmallWeights,  // and would be subnormal there
};

constexpr std::pair<Inputs, std::string_view> kHardInputs[] = {
    {Inputs::kLarge, "large"},
    {Inputs::kOutlier, "outlier"},
    {Inputs::kLargeWeights, "large-weights"},
    {Inputs::kSmallWeights, "small-weights"}};

struct StackSpec {
  std::string name;
  Fields fields;  // `tokens` is the number of positions
  int blocks = 1, batch = 1, samples = 2;
  Inputs inputs = Inputs::kNormal;
  Tier tier = Tier::kSmall;
};

// A case with x, the conditioning and the weights, which lacks the rest and its reference.
PlainCase stack_case(std::string_view operation, const StackSpec& spec);

// The sizes of those tensors' values. x is small beside its updates, which it would else hide.
void adjust_stack(const StackSpec& spec, NamedValues& values);

// One block in float64. All matrices have a row for each of x.
class ReferenceBlock {
 public:
  ReferenceBlock(const StackSpec& spec, const NamedValues& in, int number);

  Values of_block(const std::string& name) const;
  Line adaln(const Line& x, const std::string& part) const;
  Line project(const Line& y, const std::string& name) const;  // "q", "g", "k" or "v"

  // Adds both updates, given attention's gated result.
  Line finish(Line x, const Line& mixed) const;

 private:
  Line gated(const Line& update, const std::string& part) const;
  Line for_each_sample(const Line& of_conditioning) const;

  const StackSpec& spec_;
  const NamedValues& in_;
  int number_;
};

// Adds softmax(q k^T / sqrt(dim) + bias(key)) v, times sigmoid(g), to one head of one row of
// `mixed`. key_row(key) is a row of k and v, or negative for zeros.
struct Projections {
  Line q, g, k, v;
};
void attend(const Fields& s, const Projections& p, int64_t row, int head, int keys,
            const std::function<int64_t(int)>& key_row, const std::function<double(int)>& bias,
            Line& mixed);

}  // namespace attnjit::templates::diffusion
