#pragma once

#include <cstddef>
#include <string>
#include <vector>

#include "templates/signature.hpp"
#include "templates/target.hpp"

namespace attnjit::templates {

// How a block divides its work. It never changes a result's bits. A kernel with no matrix product
// has all zeros.
struct Tile {
  uint8_t waves = 0;       // waves side by side along the sequence
  uint8_t row_groups = 0;  // sets of such waves, each with rows of its own
  uint8_t rows = 0;        // rows that one wave serves from one bias tile
  uint8_t tiles = 0;       // matrix tiles along the sequence in one wave
  uint8_t steps = 0;       // steps of the inner loop between two barriers
  uint8_t stages = 0;      // shared-memory buffers
  uint8_t blocks = 0;      // blocks that must fit one compute unit; caps the registers
  uint8_t unused = 0;

  bool operator==(const Tile&) const = default;
};

// A tile with one row group.
constexpr Tile tile_of(uint8_t waves, uint8_t rows, uint8_t tiles, uint8_t steps, uint8_t stages,
                       uint8_t blocks) {
  return {waves, 1, rows, tiles, steps, stages, blocks};
}

// One kernel to compile. Fields of the signature that the kernel ignores are reset, so equal
// sources have equal variants.
struct Variant {
  const Target* target = nullptr;
  Signature signature;
  Tile tile;
  int kernel = 0;

  // A generic variant takes the lengths as arguments.
  bool generic() const;
  std::string_view role() const;  // such as "forward"
  bool operator==(const Variant&) const = default;
};

struct VariantHash {
  size_t operator()(const Variant& variant) const noexcept;
};

// The variant that gives the same bits for any length. A generic variant is its own.
Variant generic_of(const Variant& variant);

// Every variant that a call with this signature may launch, whatever its row count, with their
// generic variants. No repeats. The first is the main kernel for many rows. Throws as validate().
std::vector<Variant> variants_for(const Target& target, const Signature& signature);

// The tiles worth timing for a variant, its own first. All fit the target.
std::vector<Tile> tile_candidates(const Variant& variant);

// Whether the variant's tile is one that its kernel and target can run.
bool tile_fits(const Variant& variant);

// "w4g2r2t2k2s3b1", and its inverse, which throws on bad text.
std::string to_string(const Tile& tile);
Tile parse_tile(std::string_view text);

}  // namespace attnjit::templates
