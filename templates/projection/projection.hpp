// The norm and the narrow projections of a tensor's rows, for the trunk's operations that move far
// more than they compute. docs/internals/trunk.md describes them.
#pragma once

#include "templates/operation.hpp"
#include "templates/projection/kernels/args.hpp"

namespace attnjit::templates::projection {

using kernels::projection::kMaxChannels, kernels::projection::kSquare;
using kernels::projection::RowConfig;

// A matrix of pairs then has fewer than 2^31.
constexpr int kMaxTokens = 1 << 15;

// The widest MSA, whose rows and their update must fit a wave's registers, and the deepest.
constexpr int kMaxMsaChannels = 128, kMaxMsaRows = 1 << 20;

constexpr ScalarSpec kEpsScalar = {"eps", ScalarSpec::kReal, 1e-5, 1e-30, 1};

// The call's extent of this name. Throws if it is above the limit.
int limited_extent(const Extents& extents, std::string_view name, int limit);

// The terms of a call's operands: two for float32 at full precision.
int terms_of(const Problem& problem);

// The dtype of the GEMM's sums, and the depth of its operands for so many positions.
constexpr DType sums_type(int terms) { return terms == 1 ? DType::kF16 : DType::kF32; }
constexpr int padded_depth(int positions) {
  return kernels::round_up(positions, kernels::projection::kDepthMultiple);
}

// So many of `count` items, of this size each, are worked on at a time. The parts are about equal.
int64_t part_size(const Problem& problem, int64_t count, int64_t item_bytes);

// The array's strides are the tensor's last, after `channel_dimensions` that are dense.
void bind(Plan& plan, kernels::projection::Array& member, const Tensor& tensor,
          int channel_dimensions = 0);

// ---- Weights ----

// output = (input * scale + shift) weight^T + bias. All but the weight are optional.
struct Layer {
  Tensor weight;        // [outputs, inputs], or several such
  Tensor scale, shift;  // [inputs], or [layers, 1, inputs]
  Tensor bias;
  Tensor outer_scale;  // input (c, d) is then scaled by outer_scale[c] * scale[d]
  float input_unit = 1 / kernels::projection::kNormGain;  // what a 1 in the operand stands for
};

// Room for packed weights: [groups, bytes].
Tensor take_packed(Plan& plan, int64_t outputs, int inputs, int terms);

// With `bounds`, which is float32 [outputs], the packed layer gives each output as a fraction of a
// bound that no normalised input can pass.
void pack(const Target& target, Plan& plan, const Layer& layer, int terms, const Tensor& packed,
          const Tensor& bounds = {});

Tensor take_and_pack(const Target& target, Plan& plan, const Layer& layer, int terms,
                     const Tensor& bounds = {});

// ---- Kernels on rows ----

struct Tiling {
  int waves, tiles;
};

// How many waves a block has. Each has one tile.
extern const TuningSpace kWaves;
constexpr Tiling kUsualTiling = {4, 1};

// The family whose waves multiply each on their own.
const Family& wave_family(const Target& target);

Source row_source(const Variant& variant, std::string file, const RowConfig& config,
                  size_t parameter_bytes);

// For a kernel in which a lane holds about so many words of rows and sums.
Resources row_resources(const Variant& variant, int words, int shared_bytes = 0);

// The rows of one block, and the words of a lane for normalised ones.
int block_rows(const Variant& variant);
int row_words(const RowConfig& config);

// operand[part, line, output, position] = gain * row_gains[line, position] * packed(rows[line,
// position])
struct Projection {
  Tensor rows;  // [lines, positions, channels]
  Tensor packed;
  Tensor row_gains;  // optional, float32 [lines, padded_depth(positions)]
  int part_outputs, terms;
  float gain;
  double eps;
};

// Takes room for the GEMM's operand, [parts, lines * part_outputs, depth], and writes it.
Tensor project_to_operand(const Target& target, Plan& plan, const Projection& projection);

}  // namespace attnjit::templates::projection
