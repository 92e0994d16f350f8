// A pair layer as a sequence of the GEMM's kernels, with float32 between them at full precision and
// mostly float16 otherwise. This serves full precision, and the widths, offsets, norm and
// activation that the fused kernels lack.
#pragma once

#include <functional>

#include "templates/gemm/gemm.hpp"
#include "templates/pair/kernels/calibrate_args.hpp"
#include "templates/pair/pair.hpp"

namespace attnjit::templates::pair {

// Some positions of a call. All are [batch, rows, positions, channels], and the mask may be absent.
struct Part {
  enum Axis : uint8_t { kBatch, kRows, kPositions };

  Tensor x, mask, out;

  int64_t extent(Axis axis) const { return x.shape[axis]; }
  int64_t size() const { return x.shape[kBatch] * x.shape[kRows] * x.shape[kPositions]; }
  Part turned() const;  // with rows and positions exchanged

  // A dense tensor or an operand with a row for each position, as [batch, rows, positions, width].
  Tensor shaped(const Tensor& flat) const;
  gemm::Operand shaped(const gemm::Operand& flat) const;
};

// The same memory with another shape, of up to six dimensions.
struct Step {
  int64_t extent, stride;
};
Tensor strided(Tensor tensor, std::initializer_list<Step> steps);

// The rows of an operand that has one matrix, as [outer, inner, rows].
gemm::Operand as_batch(const gemm::Operand& flat, int64_t outers, int64_t inners, int64_t rows);

// The tensors of one launch of kernels/copy_args.hpp, seen as [outer, inner, row, head, position,
// column]. Leading dimensions may be left out, and `to` gives their extents.
struct Copy {
  Tensor from, gate, factor, to;
  double offset = 0, gain = 1;
};
void add_scaling(const Target& target, Plan& plan, const Copy& copy);
void add_turn(const Target& target, Plan& plan, const Copy& copy);
CalibrationArgs& add_calibration(const Target& target, Plan& plan);

// The steps that the layers share. Each takes what it needs of the workspace.
class Composer {
 public:
  // A part of the call needs about so many floats of workspace for each position.
  Composer(const Target& target, const Problem& problem, Plan& plan, bool square,
           int position_floats);

  // Visits all of the call in parts that have whole entries of the batch.
  void for_each_batch(const std::function<void(const Part&)>& visit);

  // Divides a part along one axis, as far as the workspace asks for, and calls visit(part, the
  // index of its first). What one visit takes is free for the next.
  void divide(const Part& whole, Part::Axis axis,
              const std::function<void(const Part&, int64_t)>& visit);

  // The roles of a matrix and of its offset.
  struct Linear {
    int weight, offset = -1;
  };

  // Some of one shape as one operand: one below the other, or in turns of gemm::kGroup rows. Its
  // rows are padded to such groups. `input_units` is what calibrate() gave for its input, if any.
  enum class Order : uint8_t { kStacked, kAlternating };
  gemm::Operand weights(std::initializer_list<Linear> linears, Order order = Order::kStacked,
                        const Tensor& input_units = {});

  // Scales weights that multiply the first norm's result, so that their sums fit float16. Gives a
  // unit for each of the `width` channels that the layer makes of them; or nothing, with two terms.
  Tensor calibrate(const gemm::Operand& weights, Calibration kind, int width);

  // The norm whose weight has this role, and whose bias has the next.
  gemm::Prologue norm(int weight_role, int width);

  // Room for an operand of one matrix.
  gemm::Operand take(int64_t rows, int64_t depth);

  // Each of these has a row for each position of a part.
  gemm::Operand normalised(const Part& part);
  gemm::Operand prepared(const Tensor& rows, const gemm::Prologue& prologue = {});
  Tensor product(const gemm::Operand& rows, const gemm::Operand& weights,
                 gemm::Epilogue::Activation activation = gemm::Epilogue::kNone,
                 DType dtype = DType::kF32);

  // Float16 rows as an operand, as they are.
  gemm::Operand as_operand(const Tensor& rows);

  // out = x + gate * (rows weights^T + their offset), where the call asks for x and there is a
  // gate.
  void write(const Part& part, const gemm::Operand& rows, const gemm::Operand& weights,
             const Tensor& gate = {});

  gemm::Planner& planner() { return planner_; }
  int terms() const { return terms_; }
  DType calibrated_type() const { return terms_ == 1 ? DType::kF16 : DType::kF32; }

 private:
  Tensor vector(const Tensor& given, int64_t width, double usual);

  const Target& target_;
  const Problem& problem_;
  Plan& plan_;
  gemm::Planner planner_;
  LayerArgs layout_;
  int terms_;
  int64_t part_size_;  // in positions
  gemm::Prologue first_norm_;
  Tensor zeros_;  // stands for x in a call with no residual, so that both share their kernels
};

}  // namespace attnjit::templates::pair
