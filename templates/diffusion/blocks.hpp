// What the stacks of diffusion share: the blocks' weights, and all of a block but its attention.
//
//   adaln(x) = sigmoid(norm(s) Ws^T + bs) * norm(x) + norm(s) Wb^T, for the conditioning s
//   x += sigmoid(s Wg^T + bg) * (attention(adaln(x)) Wo^T)
//   x += sigmoid(s Wt^T + bt) * (swiglu(adaln(x)) Wd^T)
#pragma once

#include "templates/gemm/gemm.hpp"

namespace attnjit::templates::diffusion {

// Every stack's lists begin with these. "..." in a shape is the number of blocks, or nothing for
// one.
// clang-format off
enum Role : uint8_t {
  kX, kOut, kConditioning, kPacked,
  kAttentionNorm, kAttentionScale, kAttentionScaleBias, kAttentionShift,
  kTransitionNorm, kTransitionScale, kTransitionScaleBias, kTransitionShift,
  kAttentionGate, kAttentionGateBias, kTransitionGate, kTransitionGateBias,
  kQWeight, kQBias, kGWeight, kKWeight, kVWeight, kOWeight,
  kSwishWeight, kUpWeight, kSecondUpWeight, kDownWeight,
  kOwnRoles,
};
constexpr int kAdaLnRoles = 4;
enum Scalar : uint8_t { kHeads, kHidden, kEps, kSecondUp, kOwnScalars };

#define DIFFUSION_WEIGHT(name, shape, traits) {name, "... " shape, traits, "float", "packed"}
#define DIFFUSION_ADALN(part, traits) \
  DIFFUSION_WEIGHT(part "_norm_weight", "conditioning_channels", traits), \
  DIFFUSION_WEIGHT(part "_scale_weight", "channels conditioning_channels", traits), \
  DIFFUSION_WEIGHT(part "_scale_bias", "channels", traits), \
  DIFFUSION_WEIGHT(part "_shift_weight", "channels conditioning_channels", traits)
#define DIFFUSION_WEIGHTS \
  {"packed", "... bytes", TensorSpec::kOptional | TensorSpec::kAligned, "uint8"}, \
  DIFFUSION_ADALN("attention", 0), \
  DIFFUSION_ADALN("transition", 0), \
  DIFFUSION_WEIGHT("attention_gate_weight", "channels conditioning_channels", 0), \
  DIFFUSION_WEIGHT("attention_gate_bias", "channels", 0), \
  DIFFUSION_WEIGHT("transition_gate_weight", "channels conditioning_channels", 0), \
  DIFFUSION_WEIGHT("transition_gate_bias", "channels", 0), \
  DIFFUSION_WEIGHT("q_weight", "channels channels", 0), \
  DIFFUSION_WEIGHT("q_bias", "channels", 0), \
  DIFFUSION_WEIGHT("g_weight", "channels channels", 0), \
  DIFFUSION_WEIGHT("k_weight", "channels channels", 0), \
  DIFFUSION_WEIGHT("v_weight", "channels channels", 0), \
  DIFFUSION_WEIGHT("o_weight", "channels channels", 0), \
  DIFFUSION_WEIGHT("swish_weight", "hidden channels", 0), \
  DIFFUSION_WEIGHT("up_weight", "hidden channels", 0), \
  DIFFUSION_WEIGHT("second_up_weight", "hidden channels", TensorSpec::kOptional), \
  DIFFUSION_WEIGHT("down_weight", "channels hidden", 0)
#define DIFFUSION_SCALARS \
  {"heads", ScalarSpec::kCount}, {"hidden", ScalarSpec::kCount}, \
  {"eps", ScalarSpec::kReal, 1e-5, 1e-30, 1}, {"second_up", ScalarSpec::kFlag}
// clang-format on

// A stack's table names those that it has, and its packing's those up to `heads`.
struct Fields {
  int32_t channels, conditioning_channels, hidden;
  Precision precision;
  int32_t second_up;
  int32_t key_norm;  // not 0 if keys have an AdaLN of their own
  int32_t heads, tokens;

  int terms() const { return gemm::terms_for(precision); }
  int factors() const { return second_up != 0 ? 3 : 2; }
  int adalns() const { return key_norm != 0 ? 3 : 2; }

  // Whether the SwiGLU's epilogue writes the next operand. A bound on three factors is too loose.
  bool chains_swiglu() const { return terms() == 1 && factors() == 2; }
};

constexpr int kMaxWidth = 1 << 14;
#define DIFFUSION_FIELDS                                                                  \
  size_field("channels", offsetof(Fields, channels), diffusion::kMaxWidth, gemm::kGroup), \
      size_field("conditioning_channels", offsetof(Fields, conditioning_channels),        \
                 diffusion::kMaxWidth, 8),                                                \
      size_field("hidden", offsetof(Fields, hidden), diffusion::kMaxWidth, gemm::kGroup), \
      precision_field(offsetof(Fields, precision)),                                       \
      switch_field("second_up", offsetof(Fields, second_up))

enum AdaLn : uint8_t { kBeforeAttention, kBeforeTransition, kBeforeKeys };
enum Projection : uint8_t { kQ, kG, kK, kV };

// ---- weights.cpp ----

// The packed weights of some blocks.
struct Weights {
  gemm::Operand adalns;       // the rows of each AdaLn's scale, and then of each one's shift
  gemm::Operand gates;        // attention's rows, and then the transition's
  gemm::Operand projections;  // the rows of each Projection
  gemm::Operand out, up, down;
  Tensor one;  // the unit of attention's result, if it is float16

  // `packed` is [blocks, bytes].
  Weights(const Fields& s, const Tensor& packed);
};

int64_t block_bytes(const Fields& s);

// Members of Operation. `key_adaln` is the first role of the keys' AdaLN, if there may be one. With
// `score_units`, [blocks, 1, 1], the weights are for the atoms' kernels: see kernels/calibrate.hpp.
void derive_bytes(const Target& target, const Signature& signature, Extents& extents);
void pack_blocks(const Target& target, const Problem& problem, Plan& plan, int key_adaln = -1,
                 const Tensor& score_units = {});

// The call's packed weights as [blocks, bytes], which it packs now unless it was given them.
Tensor packed_blocks(const Target& target, const Problem& problem, Plan& plan);

// The tensor with "..." as one dimension.
Tensor with_blocks(const Problem& problem, const Tensor& tensor);

// ---- blocks.cpp ----

// What follows from the conditioning, for some blocks: float32 [blocks, rows, columns], whose
// columns are those of Weights::adalns and then of Weights::gates.
int modulation_columns(const Fields& s);

class Modulator {
 public:
  // `conditioning` is [rows, conditioning channels].
  Modulator(gemm::Planner& planner, const Fields& s, const Tensor& conditioning, double eps);

  // `one_tile` is the epilogue's.
  void modulate(const Weights& weights, const Tensor& modulation, bool one_tile = false) const;

 private:
  gemm::Planner& planner_;
  Fields s_;
  gemm::Operand normalised_, plain_;
};

// Plans one block after another. Between project() and finish(), a stack adds its attention.
class Stream {
 public:
  // x and out are [rows, channels].
  Stream(gemm::Planner& planner, Plan& plan, const Fields& s, const Tensor& x, const Tensor& out,
         const gemm::Samples& samples, double eps);

  // [rows, channels]: float16 with one term, else float32. Attention writes `mixed`, with its gate.
  Tensor projection(Projection which) const;
  const Tensor& mixed() const { return mixed_; }

  // Makes the projections from `first` to `last`, of one AdaLN of x. `modulation` is this block's.
  void project(const Weights& weights, const Tensor& modulation, AdaLn adaln, Projection first,
               Projection last);

  // Adds attention's update and the transition's to x.
  void finish(const Weights& weights, const Tensor& modulation);

 private:
  void normalise(const Tensor& modulation, AdaLn adaln);
  void update(const gemm::Operand& rows, const gemm::Operand& weights, const Tensor& modulation,
              int gate);

  gemm::Planner& planner_;
  Fields s_;
  gemm::Samples samples_;
  double eps_;
  Tensor x_, out_;  // x is `out` from the first update on
  gemm::Operand normalised_, hidden_;
  Tensor projections_, mixed_, wide_hidden_;
};

// The tensor, which is dense, as [rows, its last dimension].
Tensor as_rows(const Tensor& tensor);

}  // namespace attnjit::templates::diffusion
