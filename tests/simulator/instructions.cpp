// Models of the instructions that reach beyond one lane.
#include <immintrin.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>

#include "simulator/block.hpp"
#include "simulator/layouts.hpp"

extern "C" void* __asan_region_is_poisoned(void* address, size_t bytes);

namespace attnjit::simulator {
namespace {

using Lanes = std::span<void* const>;

void require_whole_wave(Lanes lanes, size_t size) {
  if (lanes.size() != size || std::ranges::count(lanes, nullptr) > 0) {
    fault("a matrix instruction needs a whole wave of its own size");
  }
}

struct Product {
  const uint16_t *a, *b;
  float* d;
};

// Sums are exact and rounded once. Hardware rounds more often, and may truncate.
template <typename Layout, bool kF16>
void multiply(Lanes lanes) {
  require_whole_wave(lanes, Layout::kLanes);
  const auto widen = [](uint16_t x) {
    return kF16 ? _cvtsh_ss(x) : std::bit_cast<float>(uint32_t{x} << 16);
  };
  constexpr int kDistinctLanes = Layout::kM * Layout::kK / Layout::kACount;
  double a[Layout::kM][Layout::kK], b[Layout::kK][Layout::kN], d[Layout::kM][Layout::kN] = {};
  for (int lane = 0; lane < Layout::kLanes; ++lane) {
    const auto& own = *static_cast<const Product*>(lanes[lane]);
    if (lane >= kDistinctLanes) {
      const auto& twin = *static_cast<const Product*>(lanes[lane - kDistinctLanes]);
      for (int i = 0; i < Layout::kACount; ++i) {
        if (own.a[i] != twin.a[i] || own.b[i] != twin.b[i]) {
          fault("the halves of a wave gave different operands to WMMA");
        }
      }
      continue;
    }
    for (int i = 0; i < Layout::kACount; ++i) {
      a[Layout::a(lane, i).row][Layout::a(lane, i).column] = widen(own.a[i]);
    }
    for (int i = 0; i < Layout::kBCount; ++i) {
      b[Layout::b(lane, i).row][Layout::b(lane, i).column] = widen(own.b[i]);
    }
  }
  for (int m = 0; m < Layout::kM; ++m) {
    for (int k = 0; k < Layout::kK; ++k) {
      for (int n = 0; n < Layout::kN; ++n) d[m][n] += a[m][k] * b[k][n];
    }
  }
  for (int lane = 0; lane < Layout::kLanes; ++lane) {
    float* sums = static_cast<const Product*>(lanes[lane])->d;
    for (int i = 0; i < Layout::kM * Layout::kN / Layout::kLanes; ++i) {
      sums[i] = static_cast<float>(sums[i] + d[Layout::d(lane, i).row][Layout::d(lane, i).column]);
    }
  }
}

template <MatrixInstruction kInstruction>
WaveOperation product_of(bool f16) {
  using Layout = MatrixLayout<kInstruction>;
  return f16 ? multiply<Layout, true> : multiply<Layout, false>;
}

struct MatrixLoad {
  unsigned* words;
  const char* line;
};

// Lane 8m + r names line r of matrix m. Lane 4r + c gets its elements 2c and 2c + 1 in word m.
template <bool kTransposed>
void load_lines(Lanes lanes) {
  require_whole_wave(lanes, 32);
  uint16_t matrices[4][8][8];
  for (int lane = 0; lane < 32; ++lane) {
    const char* line = static_cast<const MatrixLoad*>(lanes[lane])->line;
    require_shared_line(line, "ldmatrix");
    std::memcpy(matrices[lane / 8][lane % 8], line, 16);
  }
  for (int lane = 0; lane < 32; ++lane) {
    const int r = lane / 4, c = lane % 4 * 2;
    for (int m = 0; m < 4; ++m) {
      const unsigned low = kTransposed ? matrices[m][c][r] : matrices[m][r][c];
      const unsigned high = kTransposed ? matrices[m][c + 1][r] : matrices[m][r][c + 1];
      static_cast<const MatrixLoad*>(lanes[lane])->words[m] = low | high << 16;
    }
  }
}

struct Exchange {
  unsigned value, source;
  unsigned long long result;
};

Exchange& exchange_of(void* lane) { return *static_cast<Exchange*>(lane); }

void vote(Lanes lanes) {
  unsigned long long votes = 0;
  for (size_t i = 0; i < lanes.size(); ++i) {
    if (lanes[i] != nullptr && exchange_of(lanes[i]).value != 0) votes |= 1ULL << i;
  }
  for (void* lane : lanes) {
    if (lane != nullptr) exchange_of(lane).result = votes;
  }
}

void permute(Lanes lanes) {
  for (void* lane : lanes) {
    if (lane == nullptr) continue;
    void* source = lanes[exchange_of(lane).source & (lanes.size() - 1)];
    if (source == nullptr) fault("a lane read one that has ended");
    exchange_of(lane).result = exchange_of(source).value;
  }
}

void require_uniform(Lanes lanes) {
  const Exchange* first = nullptr;
  for (void* lane : lanes) {
    if (lane == nullptr) continue;
    if (first == nullptr) first = &exchange_of(lane);
    if (exchange_of(lane).value != first->value) fault("a uniform value differs between lanes");
  }
}

unsigned long long exchange(WaveOperation operation, unsigned value, unsigned source) {
  Exchange operands{value, source, 0};
  join_wave(operation, &operands);
  return operands.result;
}

float flush(float x) { return std::fabs(x) < 0x1p-126F ? std::copysign(0.0F, x) : x; }

}  // namespace

unsigned long long ballot(bool value) { return exchange(vote, value, 0); }
unsigned read_lane(unsigned value, unsigned lane) { return exchange(permute, value, lane); }

int read_first_lane(int value) {
  exchange(require_uniform, value, 0);
  return value;
}

void matrix_product(MatrixInstruction instruction, bool f16, const void* a, const void* b,
                    void* d) {
  using enum MatrixInstruction;
  Product operands{static_cast<const uint16_t*>(a), static_cast<const uint16_t*>(b),
                   static_cast<float*>(d)};
  switch (instruction) {
    case kMfma32x32x8:
      return join_wave(product_of<kMfma32x32x8>(f16), &operands);
    case kWmmaRdna3:
      return join_wave(product_of<kWmmaRdna3>(f16), &operands);
    case kWmmaRdna4:
      return join_wave(product_of<kWmmaRdna4>(f16), &operands);
    case kMmaM16N8K16:
      return join_wave(product_of<kMmaM16N8K16>(f16), &operands);
  }
}

void load_four_matrices(unsigned* words, const char* line, bool transposed) {
  MatrixLoad operands{words, line};
  join_wave(transposed ? load_lines<true> : load_lines<false>, &operands);
}

void start_copy(char* to, const void* from, bool read) {
  require_shared_line(to, "cp.async");
  if (reinterpret_cast<uintptr_t>(from) % 16 != 0 ||
      (read && __asan_region_is_poisoned(const_cast<void*>(from), 16) != nullptr)) {
    fault("cp.async has a source that is misaligned or out of bounds");
  }
  Copies& copies = lane_copies();
  PendingCopy& copy = copies.pending.emplace_back(PendingCopy{to, {}, copies.committed_groups});
  if (read) std::memcpy(copy.bytes.data(), from, 16);
  std::memset(to, kPoisonByte, 16);
}

void commit_copy_group() { ++lane_copies().committed_groups; }

void wait_for_copy_groups(int pending) {
  Copies& copies = lane_copies();
  std::erase_if(copies.pending, [&](const PendingCopy& copy) {
    if (copy.group >= copies.committed_groups - pending) return false;
    std::memcpy(copy.to, copy.bytes.data(), 16);
    return true;
  });
}

float flushed_exp2(float x) { return x < -126 ? 0 : std::exp2(x); }
float flushed_log2(float x) { return std::log2(flush(x)); }
float flushed_reciprocal(float x) { return flush(1 / flush(x)); }

}  // namespace attnjit::simulator
