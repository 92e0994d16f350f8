// Runs OpenFold3's triangle attention on GPU 0, checks some outputs, and prints the counters.
//
//   triangle TOKENS [ROWS]
//
// ROWS is one chunk of the TOKENS rows that the model has; by default, all of them.

#include <algorithm>
#include <array>
#include <attnjit/attnjit.hpp>
#include <bit>
#include <cinttypes>
#include <cmath>
#include <cstdio>
#include <random>
#include <vector>

#include "gpu.hpp"

namespace {

constexpr int64_t kHeads = 4;
constexpr int64_t kDim = 32;
constexpr double kTolerance = 4e-3;

using Index = std::array<int64_t, 4>;

uint16_t to_bf16(float value) { return (std::bit_cast<uint32_t>(value) + 0x8000) >> 16; }
double from_bf16(uint16_t bits) { return std::bit_cast<float>(uint32_t{bits} << 16); }

// A bfloat16 tensor, on the host and on the GPU.
class Tensor {
 public:
  // Element i of its memory is value(i).
  template <typename Value>
  Tensor(const Gpu& gpu, Index shape, Index strides, Value value)
      : shape_(shape), strides_(strides), host_(shape[0] * shape[1] * shape[2] * shape[3]) {
    for (size_t i = 0; i < host_.size(); ++i) host_[i] = to_bf16(value(i));
    view_ = {gpu.allocate(bytes()), gpu.device(),  4,
             {kDLBfloat, 16, 1},    shape_.data(), strides_.data()};
    gpu.upload(view_.data, host_.data(), bytes());
  }
  Tensor(const Tensor&) = delete;

  const DLTensor* view() const { return &view_; }
  void download(const Gpu& gpu) { gpu.download(host_.data(), view_.data, bytes()); }

  double operator()(int64_t a, int64_t b, int64_t c, int64_t d) const {
    return from_bf16(host_[a * strides_[0] + b * strides_[1] + c * strides_[2] + d * strides_[3]]);
  }

 private:
  size_t bytes() const { return host_.size() * sizeof host_[0]; }

  Index shape_, strides_;
  std::vector<uint16_t> host_;
  DLTensor view_;
};

struct Inputs {
  Tensor q, k, v, bias, mask;
};

// One query's output, in double precision.
std::array<double, kDim> reference(const Inputs& in, int64_t keys, int64_t row, int64_t head,
                                   int64_t query) {
  std::vector<double> scores(keys);
  for (int64_t key = 0; key < keys; ++key) {
    double dot = 0;
    for (int64_t d = 0; d < kDim; ++d) dot += in.q(row, head, query, d) * in.k(row, head, key, d);
    scores[key] = dot / std::sqrt(kDim) + in.bias(0, head, query, key) + in.mask(row, 0, 0, key);
  }
  const double highest = *std::max_element(scores.begin(), scores.end());
  double sum = 0;
  for (double& score : scores) sum += score = std::exp(score - highest);
  std::array<double, kDim> out{};
  for (int64_t key = 0; key < keys; ++key) {
    for (int64_t d = 0; d < kDim; ++d) out[d] += scores[key] / sum * in.v(row, head, key, d);
  }
  return out;
}

bool run(int64_t n, int64_t rows) {
  const Gpu gpu;
  std::minstd_rand random(1);
  std::uniform_real_distribution<float> uniform(-2, 2);
  const auto noise = [&](size_t) { return uniform(random); };

  // As in the model: q, k and v are views of [row, token, head, dim], and heads are innermost in
  // the bias. Every seventh key is masked.
  const Index shape{rows, kHeads, n, kDim};
  const Index strides{n * kHeads * kDim, kDim, kHeads * kDim, 1};
  const Inputs in{.q{gpu, shape, strides, noise},
                  .k{gpu, shape, strides, noise},
                  .v{gpu, shape, strides, noise},
                  .bias{gpu, {1, kHeads, n, n}, {0, 1, n * kHeads, kHeads}, noise},
                  .mask{gpu, {rows, 1, 1, n}, {n, 0, 0, 1}, [&](size_t i) {
                          return i % n % 7 == 6 ? -1e9F : 0;
                        }}};
  Tensor out(gpu, shape, strides, [](size_t) { return NAN; });

  attnjit::Runtime runtime;
  attnjit::Attention call;
  call.q = in.q.view();
  call.k = in.k.view();
  call.v = in.v.view();
  call.bias = in.bias.view();
  call.mask = in.mask.view();
  call.out = out.view();
  const size_t workspace_bytes = runtime.workspace_size(call);
  runtime.run(call, gpu.allocate(workspace_bytes), workspace_bytes, /*stream=*/nullptr);
  out.download(gpu);

  constexpr int64_t kSamples = 256;  // from the first row and query to the last
  double error = 0, norm = 0;
  for (int64_t i = 0; i < kSamples; ++i) {
    const int64_t row = i * (rows - 1) / (kSamples - 1), query = i * (n - 1) / (kSamples - 1);
    const auto expected = reference(in, n, row, i % kHeads, query);
    for (int64_t d = 0; d < kDim; ++d) {
      error += std::pow(out(row, i % kHeads, query, d) - expected[d], 2);
      norm += std::pow(expected[d], 2);
    }
  }
  error = std::sqrt(error / norm);
  std::printf("relative error %.2e (%s)\n", error, error <= kTolerance ? "ok" : "WRONG");

  const attnjit::Counters counters = runtime.counters();
  std::printf("compiles %" PRIu64 "\nstore hits %" PRIu64 "\nbundle hits %" PRIu64
              "\ngeneric launches %" PRIu64 "\nseconds waited %.3f\n",
              counters.compiles, counters.store_hits, counters.bundle_hits,
              counters.generic_launches, counters.seconds_waited);
  return error <= kTolerance;
}

}  // namespace

int main(int argc, char** argv) {
  const int64_t tokens = argc > 1 ? std::atoll(argv[1]) : 0;
  const int64_t rows = argc > 2 ? std::atoll(argv[2]) : tokens;
  if (argc > 3 || tokens < 1 || rows < 1 || tokens > 65536 || rows > 65536) {
    std::fprintf(stderr, "usage: triangle TOKENS [ROWS], each from 1 to 65536\n");
    return 2;
  }
  try {
    return run(tokens, rows) ? 0 : 1;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "triangle: %s\n", error.what());
    return 1;
  }
}
