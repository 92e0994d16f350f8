// Matrices on the host, and a way to run kernels.hpp on them in the simulator.
#pragma once

#include <fmt/format.h>

#include <catch2/catch_test_macros.hpp>
#include <cmath>
#include <filesystem>
#include <vector>

#include "simulator/block.hpp"
#include "simulator/simulator.hpp"
#include "support/file.hpp"
#include "templates/check/numbers.hpp"
#include "templates/operation.hpp"
#include "templates/source.hpp"
#include "tile/args.hpp"

namespace attnjit::tile_tests {

using templates::DType;

// A matrix with room to its right and below it, all of which holds kUnused.
class HostMatrix {
 public:
  enum class Order { kRowMajor, kColumnMajor };

  HostMatrix(DType dtype, int row_count, int column_count, Order order = Order::kRowMajor)
      : rows(row_count),
        columns(column_count),
        dtype_(dtype),
        row_stride_(order == Order::kRowMajor ? columns + kMargin : 1),
        column_stride_(order == Order::kRowMajor ? 1 : rows + kMargin),
        bytes_(size_t{4} * (rows + kMargin) * (columns + kMargin)) {
    for (int r = 0; r < rows + kMargin; ++r) {
      for (int c = 0; c < columns + kMargin; ++c) set(r, c, kUnused);
    }
  }

  // Sets each element to value(row, column), rounded to the dtype.
  template <typename Value>
  HostMatrix& fill(Value value) {
    for (int r = 0; r < rows; ++r) {
      for (int c = 0; c < columns; ++c) set(r, c, static_cast<float>(value(r, c)));
    }
    return *this;
  }

  double operator()(int r, int c) const { return harness::decode(dtype_, &bytes_[offset(r, c)]); }
  MatrixArg arg() { return {bytes_.data(), row_stride_, column_stride_, rows}; }

  // Each element must be within `tolerance` of expected(row, column), and the margin untouched.
  template <typename Expected>
  void require(Expected expected, double tolerance = 0) const {
    for (int r = 0; r < rows + kMargin; ++r) {
      for (int c = 0; c < columns + kMargin; ++c) {
        const double wanted = r < rows && c < columns ? expected(r, c) : kUnused;
        if (std::abs((*this)(r, c) - wanted) <= tolerance) continue;
        FAIL(fmt::format("element ({}, {}) is {}, not {}", r, c, (*this)(r, c), wanted));
      }
    }
    SUCCEED();
  }

  const int rows, columns;

 private:
  static constexpr int kMargin = 8;
  static constexpr float kUnused = 4096;

  size_t offset(int r, int c) const {
    return (r * row_stride_ + c * column_stride_) * templates::size_of(dtype_);
  }
  void set(int r, int c, float x) { harness::encode(dtype_, x, &bytes_[offset(r, c)]); }

  DType dtype_;
  long long row_stride_, column_stride_;
  std::vector<std::byte> bytes_;
};

// One block of a target, with the kernels built for it.
class Block {
 public:
  explicit Block(const char* target_name)
      : target_(templates::find_target(target_name)),
        arch_(target_.family.arch),
        entry_(simulator::build(target_.vendor, source(), "tile_kernel").entry) {}

  int wave_size() const { return arch_.wave_size; }
  int wave_rows() const { return kTiles * arch_.mma_m; }
  int full_rows() const { return arch_.warpgroup_waves * wave_rows(); }
  int rows() const { return full_rows() - 5; }  // the last tile is not full

  void run(Kernel kernel, HostMatrix& a, HostMatrix& out) const { run(kernel, a, a, out); }
  void run(Kernel kernel, HostMatrix& a, HostMatrix& b, HostMatrix& out) const {
    const Args args = {kernel, a.arg(), b.arg(), out.arg()};
    simulator::run({.threads = threads(),
                    .wave_size = static_cast<uint32_t>(wave_size()),
                    .dynamic_shared_bytes = amd() ? 0 : kSharedBytes,
                    .max_shared_bytes = kSharedBytes,
                    .kernel = [&] { reinterpret_cast<void (*)(Args)>(entry_)(args); }});
  }

 private:
  static constexpr uint32_t kSharedBytes = 48 * 1024;

  bool amd() const { return target_.vendor == templates::Vendor::kAmd; }
  uint32_t threads() const { return arch_.warpgroup_waves * wave_size(); }

  // The library as the generator joins it for the target's family, ending in the entry point.
  std::string library() const {
    const auto whole = [](const templates::Variant& variant) {
      return templates::Source{variant.target->family, "templates/tile/tile.hpp", "", {}, 0};
    };
    const templates::KernelSpec kernel{.source = whole};
    const templates::Operation operation{.kernels = {&kernel, 1}};
    templates::Variant variant{};
    variant.target = &target_;
    variant.signature.operation = &operation;
    return template_text(variant);
  }

  std::string source() const {
    const std::filesystem::path folder = ATTNJIT_TILE_TESTS;
    return fmt::format(
        "#define AMD {:d}\n#define HINTS 0\n#define THREADS {}\n#define SHARED_BYTES {}\n#define "
        "OCCUPANCY 1\n"
        "#define KERNEL_NAME tile_kernel\n#define FIXED_SIZES 0\n"
        "{}DEVICE void run_kernel(const Args& args);\n{}{}",
        amd(), threads(), kSharedBytes, read_file(folder / "args.hpp"), library(),
        read_file(folder / "kernels.hpp"));
  }

  const templates::Target& target_;
  const kernels::Arch& arch_;
  void* entry_;
};

}  // namespace attnjit::tile_tests
