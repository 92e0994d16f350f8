#include "templates/overlap.hpp"

#include <algorithm>
#include <limits>

namespace attnjit::templates {
namespace {

// Strides are the caller's, so their products may pass 64 bits.
using Wide = __int128;

Wide reach(const Tensor& tensor, int d) {
  return Wide{tensor.strides[d]} * (tensor.shape[d] - 1) * size_of(tensor.dtype);
}

// Looks for multiples of some strides, each up to its `last`, whose sum is in a range.
class Search {
 public:
  void add(const Tensor& tensor) {
    for (int d = 0; d < tensor.rank; ++d) {
      if (reach(tensor, d) == 0) continue;
      const Wide stride = Wide{tensor.strides[d]} * size_of(tensor.dtype);
      const Term term = {stride < 0 ? -stride : stride, tensor.shape[d] - 1};
      size_t at = 0;
      while (at < count_ && terms_[at].stride > term.stride) ++at;
      if (at < count_ && terms_[at].stride == term.stride) {
        terms_[at].last += term.last;
      } else {
        for (size_t i = count_++; i > at; --i) terms_[i] = terms_[i - 1];
        terms_[at] = term;
      }
    }
  }

  bool finds(Wide low, Wide high, size_t first = 0) {
    if (first == count_) return low <= 0 && high >= 0;
    Wide rest = 0;
    for (size_t i = first + 1; i < count_; ++i) rest += terms_[i].stride * terms_[i].last;
    const auto [stride, last] = terms_[first];
    for (Wide n = std::max<Wide>(low - rest + stride - 1, 0) / stride;
         n <= last && n * stride <= high && --steps_ > 0; ++n) {
      if (finds(low - n * stride, high - n * stride, first + 1)) return true;
    }
    return false;
  }

 private:
  struct Term {
    Wide stride, last;
  };

  std::array<Term, 2 * kMaxRank> terms_;  // the largest stride first
  size_t count_ = 0;
  int steps_ = 4096;
};

}  // namespace

Footprint footprint_of(const Tensor& tensor) {
  Wide begin = 0, end = size_of(tensor.dtype);
  for (int d = 0; d < tensor.rank; ++d) (reach(tensor, d) < 0 ? begin : end) += reach(tensor, d);
  constexpr Wide kFar = std::numeric_limits<int64_t>::max() / 4;
  return {static_cast<int64_t>(std::max(begin, -kFar)), static_cast<int64_t>(std::min(end, kFar))};
}

// Counts up from a's lowest byte and down from b's highest.
bool overlap(const Tensor& a, const Tensor& b) {
  Search search;
  search.add(a);
  search.add(b);
  const Wide distance = Wide{reinterpret_cast<intptr_t>(b.data)} + footprint_of(b).end - 1 -
                        reinterpret_cast<intptr_t>(a.data) - footprint_of(a).begin;
  return search.finds(distance - size_of(a.dtype) - size_of(b.dtype) + 2, distance);
}

bool overlaps_itself(const Tensor& tensor, int dimension) {
  if (tensor.shape[dimension] < 2) return false;
  Tensor first = tensor, rest = tensor;
  first.shape[dimension] = 1;
  --rest.shape[dimension];
  rest.data = add_bytes(rest.data, uint64_t{1} * rest.strides[dimension] * size_of(rest.dtype));
  return overlap(first, rest);
}

}  // namespace attnjit::templates
