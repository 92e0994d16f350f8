// Sums and maxima of a tile's rows and columns. All of the wave must call them, and each lane gets
// the results for the rows and columns that it has elements of.
#include "templates/tile/register_tiles.hpp"

// Over one of the lane's rows in one tile. The columns that pad a tile take no part.
template <typename Op, int kCount, int kColumns>
DEVICE float reduce_row(const AccumulatorTile<kCount, kColumns>& x, int tile, int lane_row, Op op) {
  const auto value = [&](int e) LAMBDA {
    const bool real = kColumns % kMmaK == 0 || streamed_index(lane_index(), e) < kColumns;
    return real ? x.get(tile, e) : Op::identity();
  };
  const int first = same_column_in(lane_row, 0);
  float result = value(first);
#pragma unroll
  for (int e = first + 1; e < AccumulatorTile<kCount, kColumns>::kElements; ++e) {
    if (lane_row_of(e) == lane_row) result = op(result, value(e));
  }
  return across_row(result, op);
}

// Over the column of the lane's element e, in the first `rows` rows of all tiles.
template <typename Op, int kCount, int kColumns>
DEVICE float reduce_column(const AccumulatorTile<kCount, kColumns>& x, int e, int rows, Op op) {
  float result = Op::identity();
#pragma unroll
  for (int i = 0; i < kCount * kRowsPerLane; ++i) {
    const int tile = i / kRowsPerLane, lane_row = i % kRowsPerLane;
    const bool real = tile * kMmaM + owned_index(lane_index(), lane_row) < rows;
    result = op(result, real ? x.get(tile, same_column_in(lane_row, e)) : Op::identity());
  }
  return across_column(result, op);
}

// What a layer norm needs to know of the lane's rows. The variance is summed around the mean, so a
// large mean costs it no digits.
template <int kColumns>
struct RowStatistics {
  float means[kRowsPerLane] = {}, inverse_deviations[kRowsPerLane] = {};

  // for_each_element(visit) calls visit(e, value) for the lane's elements of the rows. It is called
  // twice, so they can stay in whatever form takes the fewest registers.
  template <typename ForEach>
  DEVICE RowStatistics(ForEach for_each_element, float eps) {
    constexpr float kShare = 1.0f / kColumns;
    for_each_element([&](int e, float x) LAMBDA { means[lane_row_of(e)] += x; });
#pragma unroll
    for (float& mean : means) mean = sum_across_row(mean) * kShare;
    float squares[kRowsPerLane] = {};
    for_each_element([&](int e, float x) LAMBDA {
      const int o = lane_row_of(e);
      squares[o] = multiply_add(x - means[o], x - means[o], squares[o]);
    });
#pragma unroll
    for (int o = 0; o < kRowsPerLane; ++o) {
      const float variance = multiply_add(sum_across_row(squares[o]), kShare, eps);
      inverse_deviations[o] = power_of_2(-0.5f * log_2(variance));
    }
  }

  // The value x of element e, with its row brought to the mean 0 and the variance 1.
  DEVICE float standardise(int e, float x) const {
    return (x - means[lane_row_of(e)]) * inverse_deviations[lane_row_of(e)];
  }
};
