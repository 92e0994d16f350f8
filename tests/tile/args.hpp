// What the tests pass to their kernels. Both sides compile this file.
#pragma once

// Each wave has kTiles tiles, one below the other. No size is another's, and kPadded is no multiple
// of a matrix instruction's.
constexpr int kTiles = 2, kWide = 64, kPadded = 40, kDepth = 32;

enum class Kernel {
  kStoreF32,
  kStoreF16,
  kStoreBF16,
  kStoreStrided,
  kNtF16,
  kNtBF16,
  kNtTwoTerms,
  kNtThreeTerms,
  kNtFromShared,
  kNnF16,
  kNnThreeTerms,
  kTnF16,
  kTnThreeTerms,
  kRowSum,
  kRowMax,
  kColumnSum,
  kColumnMax,
  kWaveSum,
  kWaveMax,
  kSumOf8Lanes,
  kSumOf16Lanes,
  kSumOf32Lanes,
  kStandardise,
};

struct MatrixArg {
  void* data;
  long long row_stride, column_stride;
  int rows;
};

struct Args {
  Kernel kernel;
  MatrixArg a, b, out;
};
