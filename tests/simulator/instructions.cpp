// Models of the instructions that reach beyond one lane.
#include <immintrin.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>

#include "simulator/block.hpp"
#include "simulator/layouts.hpp"

namespace attnjit::simulator {
namespace {

using Lanes = std::span<void* const>;

void require_whole_wave(Lanes lanes, size_t size) {
  if (lanes.size() != size || std::ranges::count(lanes, nullptr) > 0) {
    fault("a matrix instruction needs a whole wave of its own size");
  }
}

thread_local bool flushes_f16 = false;

float widen(uint16_t x, bool f16) {
  if (f16 && flushes_f16 && (x & 0x7c00) == 0) return 0;
  return f16 ? _cvtsh_ss(x) : std::bit_cast<float>(uint32_t{x} << 16);
}

struct Product {
  const uint16_t *a, *b;
  float* d;
};

// Sums are exact and rounded once. Hardware rounds more often, and may truncate.
template <typename Layout, bool kF16>
void multiply(Lanes lanes) {
  require_whole_wave(lanes, Layout::kLanes);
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
      a[Layout::a(lane, i).row][Layout::a(lane, i).column] = widen(own.a[i], kF16);
    }
    for (int i = 0; i < Layout::kBCount; ++i) {
      b[Layout::b(lane, i).row][Layout::b(lane, i).column] = widen(own.b[i], kF16);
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

using DueProducts = std::span<const std::pair<int, WarpgroupProduct>>;

// Eight neighbouring elements of B, `offset` bytes after the descriptor's start.
const uint16_t* swizzled_line(const WarpgroupProduct& product, unsigned offset) {
  const unsigned address = (product.descriptor & 0x3fff) * 16 + offset;
  const char* line = shared_memory(0) + (address ^ (address >> 3 & 0x30));
  require_shared_line(line, "wgmma");
  return reinterpret_cast<const uint16_t*>(line);
}

// Eight positions by 16 depths of an operand that lies under the 128-byte swizzle.
void read_lines(double (&to)[8][16], unsigned descriptor, bool transposed, int first, bool f16) {
  const unsigned next_box = (descriptor >> 16 & 0x3fff) * 16;
  for (int i = 0; i < 16; ++i) {
    const unsigned offset = transposed ? i * 128 + first % 64 * 2 + first / 64 * next_box
                                       : (first + i / 2) * 128 + i % 2 * 16;
    const unsigned address = (descriptor & 0x3fff) * 16 + offset;
    const char* line = shared_memory(0) + (address ^ (address >> 3 & 0x70));
    require_shared_line(line, "wgmma");
    for (int j = 0; j < 8; ++j) {
      (transposed ? to[j][i] : to[i / 2][i % 2 * 8 + j]) =
          widen(reinterpret_cast<const uint16_t*>(line)[j], f16);
    }
  }
}

// The same, under the 64-byte swizzle.
void read_short_lines(double (&to)[8][16], const WarpgroupProduct& product, int first) {
  const unsigned beyond = (product.descriptor >> 16 & 0x3fff) * 16;
  for (int i = 0; i < 16; ++i) {
    const uint16_t* line =
        swizzled_line(product, product.transposed ? i * 64 + first % 32 * 2 + first / 32 * beyond
                                                  : (first + i / 2) * 64 + i % 2 * 16);
    for (int j = 0; j < 8; ++j) {
      (product.transposed ? to[j][i] : to[i / 2][i % 2 * 8 + j]) = widen(line[j], product.f16);
    }
  }
}

// A wave's 16 rows of a wgmma are laid out like mma's, once for every 8 columns.
void finish_warpgroup_product(Lanes lanes, size_t number) {
  using Layout = MatrixLayout<MatrixInstruction::kMmaM16N8K16>;
  const auto of_lane = [&](int lane) -> const WarpgroupProduct& {
    return (*static_cast<const DueProducts*>(lanes[lane]))[number].second;
  };
  const WarpgroupProduct& product = of_lane(0);
  double a[2][8][16];
  for (int lane = 0; lane < 32; ++lane) {
    if (of_lane(lane).descriptor != product.descriptor) fault("lanes differ in a descriptor");
    for (int i = 0; i < Layout::kACount; ++i) {
      const int row = Layout::a(lane, i).row;
      a[row / 8][row % 8][Layout::a(lane, i).column] =
          widen(of_lane(lane).a[i / 2] >> i % 2 * 16, product.f16);
    }
  }
  for (int half = 0; product.a_is_shared && half < 2; ++half) {
    read_lines(a[half], product.a_descriptor, product.a_transposed,
               product.wave_in_group * 16 + half * 8, product.f16);
  }
  for (int first = 0; first < product.width; first += 8) {
    double b[8][16], d[16][8] = {};
    if (product.a_is_shared) {
      read_lines(b, product.descriptor, product.transposed, first, product.f16);
    } else {
      read_short_lines(b, product, first);
    }
    for (int m = 0; m < 16; ++m) {
      for (int k = 0; k < 16; ++k) {
        for (int n = 0; n < 8; ++n) d[m][n] += a[m / 8][m % 8][k] * b[n][k];
      }
    }
    for (int lane = 0; lane < 32; ++lane) {
      const WarpgroupProduct& own = of_lane(lane);
      float* sums = first < 32 ? own.sums + first / 2 : own.more_sums + (first - 32) / 2;
      for (int i = 0; i < 4; ++i) {
        const double term = d[Layout::d(lane, i).row][Layout::d(lane, i).column];
        sums[i] = static_cast<float>(product.accumulate ? sums[i] + term : term);
      }
    }
  }
}

void finish_warpgroup_products(Lanes lanes) {
  require_whole_wave(lanes, 32);
  const auto count = [](void* lane) { return static_cast<const DueProducts*>(lane)->size(); };
  for (void* lane : lanes) {
    if (count(lane) != count(lanes[0])) fault("lanes diverged at a wgmma");
  }
  for (size_t i = 0; i < count(lanes[0]); ++i) finish_warpgroup_product(lanes, i);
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

struct MatrixStore {
  char* line;
  const unsigned* words;
};

// Element r of line c of matrix m is half c % 2 of word m in lane 4r + c / 2.
void store_lines_transposed(Lanes lanes) {
  require_whole_wave(lanes, 32);
  const auto of = [&](int lane) { return static_cast<const MatrixStore*>(lanes[lane]); };
  for (int lane = 0; lane < 32; ++lane) {
    const int m = lane / 8, c = lane % 8;
    uint16_t line[8];
    for (int r = 0; r < 8; ++r) line[r] = of(4 * r + c / 2)->words[m] >> c % 2 * 16;
    require_shared_line(of(lane)->line, "stmatrix");
    std::memcpy(of(lane)->line, line, 16);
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

// A vote has a number, so that a wave may start the next while another has yet to read this one.
bool warpgroup_vote(bool value) {
  auto& [count, any] = warpgroup_votes()[{thread_x() / 128, in_flight().votes++}];
  ++count;
  any |= value;
  wait_until([&] { return count == 128; });
  return any;
}

int read_first_lane(int value) {
  exchange(require_uniform, value, 0);
  return value;
}

void flush_f16_operands(bool flush) { flushes_f16 = flush; }

void matrix_product(MatrixInstruction instruction, bool f16, const void* a, const void* b,
                    void* d) {
  using enum MatrixInstruction;
  Product operands{static_cast<const uint16_t*>(a), static_cast<const uint16_t*>(b),
                   static_cast<float*>(d)};
  switch (instruction) {
    case kMfma32x32x8:
      return join_wave(product_of<kMfma32x32x8>(f16), &operands);
    case kMfma32x32x16:
      return join_wave(product_of<kMfma32x32x16>(f16), &operands);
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

void store_four_matrices_transposed(char* line, const unsigned* words) {
  MatrixStore operands{line, words};
  join_wave(store_lines_transposed, &operands);
}

void start_copy(char* to, const void* from, bool read) {
  require_shared_line(to, "cp.async");
  require_global(from, read ? 16 : 0, "cp.async");
  Copy copy{to, {}};
  if (read) std::memcpy(copy.bytes.data(), from, 16);
  in_flight().copies.start(copy);
  std::memset(to, kPoisonByte, 16);
}

void commit_copy_group() { ++in_flight().copies.groups; }

void wait_for_copy_groups(int pending) {
  Queue<Copy>& copies = in_flight().copies;
  const size_t due = copies.due(pending);
  for (const auto& [group, copy] : std::span(copies.started).first(due)) {
    std::memcpy(copy.to, copy.bytes.data(), 16);
  }
  copies.retire(due);
}

void start_warpgroup_product(const WarpgroupProduct& product) {
  InFlight& lane = in_flight();
  lane.products.start(product);
  lane.warpgroup_history = (lane.warpgroup_history + product.descriptor + 1) * 0x9e3779b97f4a7c15;
}

void commit_warpgroup_products() { ++in_flight().products.groups; }

void wait_for_warpgroup_products(int pending) {
  Queue<WarpgroupProduct>& products = in_flight().products;
  const size_t due = products.due(pending);
  if (due == 0) return;
  DueProducts operands = std::span(products.started).first(due);
  join_wave(finish_warpgroup_products, &operands);
  products.retire(due);
}

float flushed_exp2(float x) { return x < -126 ? 0 : std::exp2(x); }
float flushed_log2(float x) { return std::log2(flush(x)); }
float flushed_reciprocal(float x) { return flush(1 / flush(x)); }

}  // namespace attnjit::simulator
