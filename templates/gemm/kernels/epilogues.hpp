// What becomes of a product's sums. An epilogue is a type with
//
//   kFactors                 the columns of the product that give one of `out`
//   apply(args, at, piece)   which gives the piece's part of `out`
//
// It only reads memory, so that all of its loads can be in flight at once.
#include "templates/gemm/kernels/work.hpp"

constexpr int kGroupElements = kGroup / 2;  // of a lane

template <int kType>
using EpilogueLine = Line<kConfig.aligned ? kType : kNone>;

DEVICE int row_of(const Place& at, int lane_row) {
  return at.row + owned_index(lane_index(), lane_row);
}

// The place in `out` of a piece of the product.
template <typename Epilogue>
DEVICE Place in_out(const Place& at) {
  return {at.entry, at.split, at.row, at.column / Epilogue::kFactors};
}

// Replaces each element by change(it, that of line_of(its lane row)), for lines of this length.
template <int kColumns, typename LineOf, typename Change>
DEVICE void combine_lines(Piece<kColumns>& piece, int first, int length, LineOf line_of,
                          Change change) {
  for_each_access<Piece<kColumns>::kElements>(0, [&](int e, int /*row*/, int column) LAMBDA {
    Floats<kPerAccess> floats;
    if constexpr (kConfig.aligned) {
      // Past the end, the last group is read again. Within a group, a lane's offsets are constants.
      const int group = smaller(first + e / kGroupElements * kGroup, length - kGroup);
      floats = line_of(lane_row_of(e))
                   .from(group + streamed_index(lane_index(), 0))
                   .template load<kPerAccess>(streamed_index(0, e % kGroupElements), kGroup);
    } else {
      floats = line_of(lane_row_of(e)).template load<kPerAccess>(first + column, length);
    }
#pragma unroll
    for (int j = 0; j < kPerAccess; ++j)
      piece.set(0, e + j, change(piece.get(0, e + j), floats[j]));
  });
}

// The same with a tensor that has rows of `length`,
template <int kType, bool kSharesRows = false, int kColumns, typename Change>
DEVICE void combine_matrix(Piece<kColumns>& piece, const ProductArgs& args, const Matrices& tensor,
                           const Place& at, int length, Change change) {
  EpilogueLine<kType> lines[kRowsPerLane];
#pragma unroll
  for (int r = 0; r < kRowsPerLane; ++r) {
    const u32 row = smaller(row_of(at, r), args.rows - 1);
    lines[r] = {tensor, at.entry, kSharesRows ? args.shared_rows.row_for(row) : row,
                times(at.split, args.split_stride)};
  }
  combine_lines(piece, at.column, length, [&](int r) LAMBDA { return lines[r]; }, change);
}

// and with a float for each column of the product.
template <int kColumns, typename Change>
DEVICE void combine_columns(Piece<kColumns>& piece, const ProductArgs& args, const Matrices& vector,
                            const Place& at, Change change) {
  const EpilogueLine<kF32> line(vector, at.entry, 0);
  combine_lines(piece, at.column, args.columns, [&](int /*r*/) LAMBDA { return line; }, change);
}

DEVICE Floats<kRowsPerLane> row_units_of(const ProductArgs& args, const Place& at) {
  Floats<kRowsPerLane> units;
#pragma unroll
  for (int r = 0; r < kRowsPerLane; ++r) {
    const int row = smaller(row_of(at, r), args.rows - 1);
    units[r] = Line<kF32>(args.row_units, at.entry, row)[0];
  }
  return units;
}

// The sums as they are.
struct Store {
  static constexpr int kFactors = 1;

  template <int kColumns>
  static DEVICE Piece<kColumns> apply(const ProductArgs& /*args*/, const Place& /*at*/,
                                      Piece<kColumns> y) {
    return y;
  }
};

// The sums times the units of both operands.
struct Scale {
  static constexpr int kFactors = 1;

  template <int kColumns>
  static DEVICE Piece<kColumns> apply(const ProductArgs& args, const Place& at, Piece<kColumns> y) {
    y.scale(0, row_units_of(args, at).values);
    combine_columns(y, args, args.column_units, at,
                    [](float x, float unit) LAMBDA { return x * unit; });
    return y;
  }
};

// Each of the following works on the result of another epilogue.

template <typename Inner>
struct Bias : Inner {
  template <int kColumns>
  static DEVICE Piece<kColumns> apply(const ProductArgs& args, const Place& at, Piece<kColumns> y) {
    y = Inner::apply(args, at, y);
    combine_columns(y, args, args.bias, at, [](float x, float bias) LAMBDA { return x + bias; });
    return y;
  }
};

template <typename Inner>
struct Relu : Inner {
  template <int kColumns>
  static DEVICE auto apply(const ProductArgs& args, const Place& at, const Piece<kColumns>& sums) {
    auto y = Inner::apply(args, at, sums);
    y.map(0, [](float x, int /*e*/) LAMBDA { return x < 0 ? 0 : x; });  // a NaN stays one
    return y;
  }
};

// Keeps values within the range of float16.
template <typename Inner>
struct Saturate : Inner {
  template <int kColumns>
  static DEVICE auto apply(const ProductArgs& args, const Place& at, const Piece<kColumns>& sums) {
    auto y = Inner::apply(args, at, sums);
    y.map(0, [](float x, int /*e*/) LAMBDA {
      constexpr float kLargest = 65504;
      return x > kLargest ? kLargest : x < -kLargest ? -kLargest : x;  // a NaN stays one
    });
    return y;
  }
};

// Takes the sigmoid of the first `sigmoid_columns`, which are whole groups.
template <typename Inner>
struct Sigmoid : Inner {
  template <int kColumns>
  static DEVICE Piece<kColumns> apply(const ProductArgs& args, const Place& at, Piece<kColumns> y) {
    y = Inner::apply(args, at, y);
    y.map(0, [&](float x, int e) LAMBDA {
      return at.column + e / kGroupElements * kGroup < args.sigmoid_columns ? sigmoid(x) : x;
    });
    return y;
  }
};

template <typename Inner>
struct Gate : Inner {
  template <int kColumns>
  static DEVICE auto apply(const ProductArgs& args, const Place& at, const Piece<kColumns>& sums) {
    auto y = Inner::apply(args, at, sums);
    combine_matrix<kF32, /*kSharesRows=*/true>(y, args, args.gate, in_out<Inner>(at),
                                               args.out_columns,
                                               [](float x, float gate) LAMBDA { return x * gate; });
    return y;
  }
};

template <typename Inner>
struct Residual : Inner {
  template <int kColumns>
  static DEVICE auto apply(const ProductArgs& args, const Place& at, const Piece<kColumns>& sums) {
    auto y = Inner::apply(args, at, sums);
    combine_matrix<kConfig.out_type>(y, args, args.residual, in_out<Inner>(at), args.out_columns,
                                     [](float x, float residual) LAMBDA { return residual + x; });
    return y;
  }
};

// Where a lane has the first factor of element e of `out`.
template <int kFactors>
DEVICE int first_factor(int e) {
  return e / kGroupElements * kGroupElements * kFactors + e % kGroupElements;
}

// silu of the first factor, times the others.
template <int kCount, typename Inner>
struct Swiglu {
  static constexpr int kFactors = kCount;

  template <int kColumns>
  static DEVICE auto apply(const ProductArgs& args, const Place& at, Piece<kColumns> y) {
    y = Inner::apply(args, at, y);
    Piece<kColumns / kFactors> out = {};
    out.map(0, [&](float /*zero*/, int e) LAMBDA {
      const int first = first_factor<kFactors>(e);
      float x = y.get(0, first) * sigmoid(y.get(0, first));
#pragma unroll
      for (int f = 1; f < kFactors; ++f) x *= y.get(0, first + f * kGroupElements);
      return x;
    });
    return out;
  }
};

// The first of two factors, times the sigmoid of the second.
template <typename Inner>
struct Glu {
  static constexpr int kFactors = 2;

  template <int kColumns>
  static DEVICE auto apply(const ProductArgs& args, const Place& at, Piece<kColumns> y) {
    y = Inner::apply(args, at, y);
    Piece<kColumns / kFactors> out = {};
    out.map(0, [&](float /*zero*/, int e) LAMBDA {
      const int first = first_factor<kFactors>(e);
      return y.get(0, first) * sigmoid(y.get(0, first + kGroupElements));
    });
    return out;
  }
};

// A SwiGLU of two factors with no bias, written as the next product's operand. Its numbers leave
// out the two factors' column units, which that product's weights must hold instead.
struct SwigluOperand {
  static constexpr int kFactors = 2;
  static constexpr float kShrink = 1 / (kRowLength * kRowLength * kRowLength);

  template <int kColumns>
  static DEVICE auto apply(const ProductArgs& args, const Place& at, Piece<kColumns> y) {
    const Floats<kRowsPerLane> units = row_units_of(args, at);
    const Piece<kColumns> values = Scale::apply(args, at, y);
    Piece<kColumns / kFactors> out = {};
    out.map(0, [&](float /*zero*/, int e) LAMBDA {
      const int first = first_factor<kFactors>(e);
      return y.get(0, first) * kShrink * y.get(0, first + kGroupElements) *
             sigmoid(values.get(0, first));
    });
#pragma unroll
    for (int r = 0; r < kRowsPerLane; ++r) {
      if (at.column != 0 || !is_first_in_row(lane_index()) || row_of(at, r) >= args.rows) continue;
      Line<kF32>(args.out_units, at.entry, row_of(at, r)).set(0, units[r] / kShrink * units[r]);
    }
    return out;
  }
};

template <int kType, int kColumns>
DEVICE void store_piece(const ProductArgs& args, const Place& at, const Piece<kColumns>& piece) {
  // NVIDIA's lanes have two neighbours each, and exchange 16-bit ones to have eight.
  constexpr bool kWidens = kConfig.aligned && kPerAccess == 2 && kType != kF32;
#pragma unroll
  for (int r = 0; r < kRowsPerLane; ++r) {
    const bool is_row = row_of(at, r) < args.rows;
    const EpilogueLine<kType> line(args.out, at.entry, is_row ? row_of(at, r) : 0,
                                   times(at.split, args.split_stride));
    const int first =
        at.column + (kWidens ? lane_index() % 4 * 8 : streamed_index(lane_index(), 0));
    const auto rest = line.from(first);
    const int length = is_row ? args.out_columns - first : 0;
    if constexpr (kWidens) {
#pragma unroll
      for (int group = 0; group < kColumns / kGroup; ++group) {
        AlignedArray<kType, 8> array;
#pragma unroll
        for (int j = 0; j < 4; ++j) {
          const int e = group * kGroupElements + j * 4 + r * 2;
          array.set_pair(2 * j, piece.get(0, e), piece.get(0, e + 1));
        }
        widen_access(array);
        if (group * kGroup < length) store_global(rest.from(group * kGroup).data, array);
      }
    } else {
      for_each_access<Piece<kColumns>::kElements>(
          0, [&](int e, int /*row*/, int /*column*/) LAMBDA {
            const int column = streamed_index(0, e);
            if (lane_row_of(e) != r || column >= length) return;
            if constexpr (kConfig.aligned) {
              AlignedArray<kType, kPerAccess> array;
#pragma unroll
              for (int j = 0; j < kPerAccess; j += 2)
                array.set_pair(j, piece.get(0, e + j), piece.get(0, e + j + 1));
              store_global(rest.from(column).data, array);
            } else {
#pragma unroll
              for (int j = 0; j < kPerAccess; ++j) {
                if (column + j < length) rest.set(column + j, piece.get(0, e + j));
              }
            }
          });
    }
  }
}

template <typename Epilogue>
constexpr bool kReadsMatrices = false;
template <typename Inner>
constexpr bool kReadsMatrices<Residual<Inner>> = true;

template <int kFirst, int kCount, int kColumns>
DEVICE Piece<kCount> columns_of(const Piece<kColumns>& piece) {
  Piece<kCount> part = {};
  part.map(0, [&](float /*zero*/, int e) LAMBDA { return piece.get(0, kFirst / 2 + e); });
  return part;
}

template <typename Epilogue, typename OwnArgs, int kColumns>
DEVICE void finish_piece(const OwnArgs& args, const Place& at, const Piece<kColumns>& sums) {
  constexpr int kUnit = kGroup * Epilogue::kFactors, kHalf = round_up(kColumns / 2, kUnit);
  if constexpr (kReadsMatrices<Epilogue> && kColumns > 96) {
    // The loads of more columns at once would not fit the registers.
    finish_piece<Epilogue>(args, at, columns_of<0, kHalf>(sums));
    finish_piece<Epilogue>(args, {at.entry, at.split, at.row, at.column + kHalf},
                           columns_of<kHalf, kColumns - kHalf>(sums));
  } else {
    store_piece<kConfig.out_type>(args, in_out<Epilogue>(at), Epilogue::apply(args, at, sums));
  }
}

// A wave's pieces of a tile.
struct WaveSums {
  using Part = Piece<kConfig.wave_columns()>;

  Part pieces[kConfig.wave_tiles()];

  template <typename Epilogue, typename OwnArgs>
  DEVICE void finish(const OwnArgs& args, const Place& tile, int wave) const {
#pragma unroll
    for (int p = 0; p < kConfig.wave_tiles(); ++p) {
      const Place at = {tile.entry, tile.split, tile.row + piece_row(wave, p),
                        tile.column + piece_column(wave)};
      if (at.row < args.rows && at.column < args.columns)
        finish_piece<Epilogue>(args, at, pieces[p]);
    }
  }
};
