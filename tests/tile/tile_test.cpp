// The tile library on each family, against float64 on the host.
#include <algorithm>
#include <functional>

#include "tile/harness.hpp"

namespace attnjit::tile_tests {
namespace {

using enum DType;

// Numbers with all of a float's digits, and no pattern that a wrong index could keep.
HostMatrix random_matrix(DType dtype, int rows, int columns, float mean = 0,
                         HostMatrix::Order order = HostMatrix::Order::kRowMajor) {
  harness::Random random(rows * 1000 + columns);
  return HostMatrix(dtype, rows, columns, order).fill([&](int, int) {
    return mean + random.normal();
  });
}

// Whole numbers have the same sum in any order. All are negative, so no maximum may start from 0.
HostMatrix negative_integers(int rows, int columns) {
  harness::Random random(2);
  return HostMatrix(kF32, rows, columns).fill([&](int, int) { return -random.between(1, 9999); });
}

double larger(double a, double b) { return std::max(a, b); }

// Combines value(first), value(first + 1) and so on, up to `end`.
template <typename Op, typename Value>
double fold(Op op, int first, int end, Value value) {
  double result = value(first);
  for (int i = first + 1; i < end; ++i) result = op(result, value(i));
  return result;
}

void check_copy(const Block& block, Kernel kernel, DType from, DType to, int columns,
                HostMatrix::Order order = HostMatrix::Order::kRowMajor) {
  HostMatrix a = random_matrix(from, block.rows(), columns, 0, order);
  HostMatrix out(to, a.rows, columns, order);
  block.run(kernel, a, out);
  out.require([&](int r, int c) { return harness::round_to(to, static_cast<float>(a(r, c))); });
}

// Sums reach about 30, where a float's last place is 2^-19. Two terms have 16 bits of each operand.
constexpr double kFloatError = 0x1p-16, kTwoTermError = 0x1p-11;

// Requires out = kept * out + the sum over k of term(row, column, k).
template <typename Term>
void check_product(const Block& block, Kernel kernel, HostMatrix& a, HostMatrix& b, int columns,
                   int depth, Term term, double tolerance = kFloatError, double kept = 1) {
  const HostMatrix before = random_matrix(kF32, block.rows(), columns);
  HostMatrix out = before;
  block.run(kernel, a, b, out);
  const auto expected = [&](int r, int c) {
    return kept * before(r, c) + fold(std::plus(), 0, depth, [&](int k) { return term(r, c, k); });
  };
  out.require(expected, tolerance);
}

void check_nt(const Block& block, Kernel kernel, DType dtype, double tolerance = kFloatError,
              double kept = 1) {
  HostMatrix a = random_matrix(dtype, block.rows(), kPadded);
  HostMatrix b = random_matrix(dtype, kWide, kPadded);
  const auto term = [&](int r, int c, int k) { return a(r, k) * b(c, k); };
  check_product(block, kernel, a, b, kWide, kPadded, term, tolerance, kept);
}

void check_nn(const Block& block, Kernel kernel, DType dtype) {
  HostMatrix a = random_matrix(dtype, block.rows(), kDepth);
  HostMatrix b = random_matrix(dtype, kDepth, kPadded);
  const auto term = [&](int r, int c, int k) { return a(r, k) * b(k, c); };
  check_product(block, kernel, a, b, kPadded, kDepth, term);
}

void check_tn(const Block& block, Kernel kernel, DType dtype) {
  HostMatrix a = random_matrix(dtype, kDepth, block.full_rows() + kernels::kMmaK);
  HostMatrix b = random_matrix(dtype, kDepth, kPadded);
  const auto term = [&](int r, int c, int k) { return a(k, r) * b(k, c); };
  check_product(block, kernel, a, b, kPadded, kDepth, term);
}

template <typename Op>
void check_rows(const Block& block, Kernel kernel, Op op, int columns) {
  HostMatrix a = negative_integers(block.rows(), columns), out(kF32, a.rows, columns);
  block.run(kernel, a, out);
  out.require([&](int r, int) { return fold(op, 0, columns, [&](int c) { return a(r, c); }); });
}

void check_lanes(const Block& block, Kernel kernel, int lanes) {
  HostMatrix a = negative_integers(3, block.wave_size()), out(kF32, a.rows, a.columns);
  block.run(kernel, a, out);
  out.require([&](int r, int lane) {
    const int first = lane - lane % lanes;
    return fold(std::plus(), first, first + lanes, [&](int c) { return a(r, c); });
  });
}

// Each wave has results of its own.
template <typename Op>
void check_columns(const Block& block, Kernel kernel, Op op) {
  HostMatrix a = negative_integers(block.rows(), kPadded), out(kF32, a.rows, kPadded);
  block.run(kernel, a, out);
  out.require([&](int row, int c) {
    const int first = row - row % block.wave_rows();
    const int end = std::min(first + block.wave_rows(), a.rows);
    return fold(op, first, end, [&](int r) { return a(r, c); });
  });
}

// The mean of the squares would lose the variance to a mean of 1000. The kernel's eps is 0.25.
void check_standardise(const Block& block) {
  HostMatrix a = random_matrix(kF32, block.rows(), kWide, 1000), out(kF32, a.rows, kWide);
  block.run(Kernel::kStandardise, a, out);
  const auto expected = [&](int r, int column) {
    const double mean = fold(std::plus(), 0, kWide, [&](int c) { return a(r, c); }) / kWide;
    const auto square = [&](int c) { return (a(r, c) - mean) * (a(r, c) - mean); };
    return (a(r, column) - mean) / std::sqrt(fold(std::plus(), 0, kWide, square) / kWide + 0.25);
  };
  out.require(expected, 1e-3);
}

// A family is one test, so that no two processes build the same kernels.
void check_library(const char* target) {
  const Block block(target);
  SECTION("a load widens, and a store rounds and stays within the matrix") {
    check_copy(block, Kernel::kStoreF32, kBF16, kF32, kPadded);
    check_copy(block, Kernel::kStoreF16, kF32, kF16, kPadded);
    check_copy(block, Kernel::kStoreBF16, kF32, kBF16, kWide);
  }
  SECTION("a strided matrix may have any number of columns") {
    check_copy(block, Kernel::kStoreStrided, kF16, kBF16, kPadded - 3,
               HostMatrix::Order::kColumnMajor);
  }
  SECTION("nt adds a b^T in fp16") { check_nt(block, Kernel::kNtF16, kF16); }
  SECTION("nt adds a b^T in bf16") { check_nt(block, Kernel::kNtBF16, kBF16); }
  SECTION("two terms keep 16 bits") { check_nt(block, Kernel::kNtTwoTerms, kF32, kTwoTermError); }
  SECTION("three terms keep all of a float") { check_nt(block, Kernel::kNtThreeTerms, kF32); }
  SECTION("nt can replace the sums, and take a from shared memory") {
    check_nt(block, Kernel::kNtFromShared, kF16, kFloatError, /*kept=*/0);
  }
  SECTION("nn adds a b") {
    check_nn(block, Kernel::kNnF16, kF16);
    check_nn(block, Kernel::kNnThreeTerms, kF32);
  }
  SECTION("tn adds a^T b") {
    check_tn(block, Kernel::kTnF16, kF16);
    check_tn(block, Kernel::kTnThreeTerms, kF32);
  }
  SECTION("a row's sum and maximum leave out the columns that pad it") {
    check_rows(block, Kernel::kRowSum, std::plus(), kPadded);
    check_rows(block, Kernel::kRowMax, larger, kPadded);
  }
  SECTION("a column's sum and maximum leave out the rows past the last") {
    check_columns(block, Kernel::kColumnSum, std::plus());
    check_columns(block, Kernel::kColumnMax, larger);
  }
  SECTION("every lane gets the wave's sum and maximum") {
    check_rows(block, Kernel::kWaveSum, std::plus(), block.wave_size());
    check_rows(block, Kernel::kWaveMax, larger, block.wave_size());
  }
  SECTION("neighbouring lanes can have a sum of their own") {
    check_lanes(block, Kernel::kSumOf8Lanes, 8);
    check_lanes(block, Kernel::kSumOf16Lanes, 16);
    check_lanes(block, Kernel::kSumOf32Lanes, 32);
  }
  SECTION("rows are standardised, whatever their mean") { check_standardise(block); }
}

TEST_CASE("the library on CDNA3") { check_library("gfx942"); }
TEST_CASE("the library on CDNA4") { check_library("gfx950"); }
TEST_CASE("the library on RDNA3") { check_library("gfx1100"); }
TEST_CASE("the library on RDNA4") { check_library("gfx1201"); }
TEST_CASE("the library without matrix cores, in waves of 32") { check_library("gfx1030"); }
TEST_CASE("the library without matrix cores, in waves of 64") { check_library("gfx906"); }
TEST_CASE("the library on CDNA1") { check_library("gfx908"); }
TEST_CASE("the library on sm_80") { check_library("sm_80"); }
TEST_CASE("the library on sm_90") { check_library("sm_90"); }

}  // namespace
}  // namespace attnjit::tile_tests
