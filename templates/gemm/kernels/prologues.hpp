// What becomes of a row before it is an operand. A prologue is a type that starts its loads when it
// is made, and whose values() gives a function from a chunk's number to the chunk.
#include "templates/device/square_root.hpp"
#include "templates/gemm/kernels/lines.hpp"
#include "templates/tile/lane_reductions.hpp"

// The generator defines kConfig here, and names the prologue.
#include <configuration>

// A lane holds its chunks in registers if their number is known, and else reads them for each sum.
constexpr int kChunks = ceil_div(kConfig.columns, kWaveSize* kChunk);
using Chunk = Floats<kChunk>;

// A lane's share of a row.
struct Share {
  Entry entry;
  int row, length;

  static DEVICE int column(int chunk) { return (chunk * kWaveSize + lane_index()) * kChunk; }

  template <typename Visit>
  DEVICE void for_each_chunk(Visit visit) const {
    if constexpr (kChunks != 0) {
#pragma unroll
      for (int chunk = 0; chunk < kChunks; ++chunk) visit(chunk);
    } else {
#pragma unroll 2
      for (int chunk = 0; chunk < ceil_div(length, kWaveSize * kChunk); ++chunk) visit(chunk);
    }
  }

  // Gives a function with the results of `make`, which keeps them in registers if it can.
  template <int kCount = kChunks, typename Make>
  DEVICE auto hold(Make make) const {
    if constexpr (kCount == 0) {
      return make;
    } else {
      Chunk held[kCount];
      for_each_chunk([&](int chunk) LAMBDA { held[chunk] = make(chunk); });
      return [held](int chunk) LAMBDA { return held[chunk]; };
    }
  }

  // Columns past the row's end repeat earlier ones.
  template <int kType>
  DEVICE auto read(const Matrices& tensor, u32 its_row) const {
    return hold([line = Line<kType>(tensor, entry, its_row), length = length](int chunk) LAMBDA {
      const int first = kType == kNone ? column(chunk) : smaller(column(chunk), length - kChunk);
      return line.template load<kChunk>(first, length);
    });
  }

  // The function whose chunks are change(each number of the others' chunks).
  template <typename Change, typename... Rows>
  DEVICE auto map(Change change, Rows... rows) const {
    return hold([=](int chunk) LAMBDA {
      const auto each = [&](const auto&... chunks) LAMBDA {
        return Chunk{change(chunks[0]...), change(chunks[1]...), change(chunks[2]...),
                     change(chunks[3]...)};
      };
      return each(rows(chunk)...);
    });
  }

  // Whether number i of a chunk is within the row.
  DEVICE bool has(int chunk, int i) const {
    return column(chunk) + (kConfig.type == kNone ? i : 0) < length;
  }

  // Over the whole row, with step(so far, number) in a lane.
  template <typename Row, typename Step>
  DEVICE float fold(const Row& values, Step step) const {
    float result = 0;
    for_each_chunk([&](int chunk) LAMBDA {
      const Chunk x = values(chunk);
#pragma unroll
      for (int i = 0; i < kChunk; ++i) result = has(chunk, i) ? step(result, x[i]) : result;
    });
    return result;
  }

  template <typename Row>
  DEVICE float sum_of_squares(const Row& values) const {
    return wave_sum(
        fold(values, [](float sum, float x) LAMBDA { return multiply_add(x, x, sum); }));
  }
};

constexpr int kWeightType = kConfig.type == kNone ? kNone : kF32;
template <int kType>
using ReadRow = decltype(Share{}.read<kType>({}, 0));

// The source as it is.
struct Read {
  ReadRow<kConfig.type> source;

  DEVICE Read(const PrepareArgs& args, const Share& share)
      : source(share.read<kConfig.type>(args.source, share.row)) {}
  DEVICE auto values(const Share& /*share*/) const { return source; }
};

// Each of the following works on the result of another prologue. Shift<Scale<Norm<Read>>> is a
// layer norm with weights or, if they differ from row to row, an AdaLN.

template <typename Inner>
struct Norm {
  Inner inner;
  float eps;

  DEVICE Norm(const PrepareArgs& args, const Share& share) : inner(args, share), eps(args.eps) {}
  DEVICE auto values(const Share& share) const {
    const auto row = inner.values(share);
    const auto count = static_cast<float>(share.length);
    const float mean = wave_sum(share.fold(row, Sum{})) / count;
    const auto centred = share.map([=](float x) LAMBDA { return x - mean; }, row);
    const float gain = inverse_square_root(share.sum_of_squares(centred) * (1 / count) + eps);
    return share.map([=](float x) LAMBDA { return x * gain; }, centred);
  }
};

template <typename Inner>
struct RmsNorm : Norm<Inner> {
  DEVICE RmsNorm(const PrepareArgs& args, const Share& share) : Norm<Inner>(args, share) {}
  DEVICE auto values(const Share& share) const {
    const auto row = this->inner.values(share);
    const float mean_square = share.sum_of_squares(row) / static_cast<float>(share.length);
    const float gain = inverse_square_root(mean_square + this->eps);
    return share.map([=](float x) LAMBDA { return x * gain; }, row);
  }
};

template <typename Inner>
struct Scale {
  Inner inner;
  ReadRow<kWeightType> scale;

  DEVICE Scale(const PrepareArgs& args, const Share& share)
      : inner(args, share),
        scale(share.read<kWeightType>(args.scale, args.shared_rows.row_for(share.row))) {}
  DEVICE auto values(const Share& share) const {
    return share.map([](float x, float by) LAMBDA { return x * by; }, inner.values(share), scale);
  }
};

template <typename Inner>
struct Shift {
  Inner inner;
  ReadRow<kWeightType> shift;

  DEVICE Shift(const PrepareArgs& args, const Share& share)
      : inner(args, share),
        shift(share.read<kWeightType>(args.shift, args.shared_rows.row_for(share.row))) {}
  DEVICE auto values(const Share& share) const {
    return share.map(Sum{}, inner.values(share), shift);
  }
};
