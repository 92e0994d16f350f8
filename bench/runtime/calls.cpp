// The host's time in attnjit_run, on the first GPU.
//
//   bench_runtime warm      a warm call, beside the same launches made straight on the driver
//   bench_runtime no-wait   200 unseen lengths, with only the generic variants cached

#include <sys/wait.h>

#include <algorithm>
#include <attnjit/attnjit.hpp>
#include <chrono>
#include <ctime>
#include <thread>

#include "runtime/driver.hpp"
#include "runtime/requests.hpp"
#include "support/scratch_folder.hpp"
#include "templates/ops/attention/attention.hpp"

namespace attnjit {
namespace {

using runtime::Device;
using templates::DType;
using enum templates::attention::Role;

constexpr int64_t kHeads = 4, kDim = 32, kRows = 16, kLongest = 512;
constexpr size_t kBufferBytes = 16 << 20;

template <typename Work>
double microseconds(const Work& work) {
  const auto start = std::chrono::steady_clock::now();
  work();
  return std::chrono::duration<double, std::micro>(std::chrono::steady_clock::now() - start)
      .count();
}

// Unlike the wall clock, this does not run while other programs have the core.
double thread_microseconds() {
  timespec now;
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
  return 1e6 * static_cast<double>(now.tv_sec) + 1e-3 * static_cast<double>(now.tv_nsec);
}

double quantile(std::vector<double> values, double fraction) {
  std::ranges::sort(values);
  return values[static_cast<size_t>(fraction * static_cast<double>(values.size() - 1))];
}

struct Bench {
  explicit Bench(const Device& gpu) : device(gpu) {
    const std::vector<char> zeros(kBufferBytes);
    device.upload(input.get(), zeros.data(), zeros.size());
  }

  jit::Jit open_jit() const { return jit::Jit(jit::Options::from_environment(cache.path(), true)); }

  Runtime open_runtime(attnjit_on_miss policy) const {
    Options options;
    options.cache_dir = cache.path().c_str();
    options.bundles = "";
    options.on_miss = policy;
    return Runtime(options);
  }

  const Device& device;
  const Device::Scope scope{device};
  ScratchFolder cache;
  runtime::Handle input = device.allocate(kBufferBytes);
  runtime::Handle output = device.allocate(kBufferBytes);
  runtime::Handle workspace = device.allocate(kBufferBytes);
  runtime::Handle stream = device.create_stream();
};

// One chunk of triangle attention, with the model's strides, bias and mask.
class Call {
 public:
  Call(const Bench& bench, int64_t n) : bench_(bench) {
    const Shape shape{kRows, kHeads, n, kDim}, strides{n * kHeads * kDim, kDim, kHeads * kDim, 1};
    void* input = bench.input.get();
    call_.q = add(problem.tensors[kQ], input, shape, strides);
    call_.k = add(problem.tensors[kK], input, shape, strides);
    call_.v = add(problem.tensors[kV], input, shape, strides);
    call_.bias = add(problem.tensors[kBias], input, {1, kHeads, n, n}, {0, 1, n * kHeads, kHeads});
    call_.mask = add(problem.tensors[kMask], input, {kRows, 1, 1, n}, {n, 0, 0, 1});
    call_.out = add(problem.tensors[kOut], bench.output.get(), shape, strides);
  }
  Call(const Call&) = delete;

  void run(Runtime& runtime) const {
    runtime.run(call_, bench_.workspace.get(), kBufferBytes, bench_.stream.get());
  }

  templates::Problem problem{&templates::attention::kOperation};

 private:
  using Shape = std::array<int64_t, templates::kMaxRank>;

  const DLTensor* add(templates::Tensor& tensor, void* data, Shape shape, Shape strides) {
    tensor = {data, DType::kBF16, 4, shape, strides};
    const bool hip = bench_.device.driver().platform() == jit::Platform::kHip;
    const DLDevice device{hip ? kDLROCM : kDLCUDA, bench_.device.ordinal()};
    return &(tensors_[count_++] = {
                 data, device, 4, {kDLBfloat, 16, 1}, tensor.shape.data(), tensor.strides.data()});
  }

  const Bench& bench_;
  Attention call_;
  DLTensor tensors_[6];
  int count_ = 0;
};

void warm(const Bench& bench) {
  constexpr int kBatch = 20;  // few enough for the driver's queue never to fill
  constexpr int kRounds = 500;
  const Call call(bench, 76);
  Runtime runtime = bench.open_runtime(ATTNJIT_ON_MISS_BLOCK);
  call.run(runtime);

  // The call's launches, with everything worked out beforehand.
  const Device& device = bench.device;
  const templates::Plan plan = make_plan(device.target(), call.problem, bench.workspace.get());
  std::vector<std::pair<runtime::Module, templates::LaunchShape>> bare;
  for (jit::Jit jit = bench.open_jit(); const templates::Variant& variant : plan.variants()) {
    const jit::Request request = runtime::request_for(variant);
    bare.emplace_back(device.load(jit.get(request).bytes(), request.name, variant),
                      launch_shape(variant, plan.parameter(0)));
  }
  const auto launch_bare = [&] {
    for (const auto& [module, shape] : bare) {
      device.launch(bench.scope, module, shape.grid, shape.threads, plan.parameter(0).bytes,
                    bench.stream.get());
    }
  };

  const auto per_call = [&](const auto& work) {
    bench.device.synchronize(bench.stream.get());
    const double batch = microseconds([&] {
      for (int i = 0; i < kBatch; ++i) work();
    });
    return batch / kBatch;
  };
  std::vector<double> ours, drivers, added;
  for (int round = 0; round < kRounds; ++round) {
    ours.push_back(per_call([&] { call.run(runtime); }));
    drivers.push_back(per_call(launch_bare));
    added.push_back(ours.back() - drivers.back());
  }
  bench.device.synchronize(bench.stream.get());
  fmt::print("attnjit_run      {:6.2f} us\n{} bare launches  {:6.2f} us\n", quantile(ours, 0.5),
             bare.size(), quantile(drivers, 0.5));
  fmt::print("added            {:6.2f} us (quartiles {:.2f} and {:.2f}, of {} rounds)\n",
             quantile(added, 0.5), quantile(added, 0.25), quantile(added, 0.75), kRounds);
}

void unseen_lengths(const Bench& bench, attnjit_on_miss policy, const char* name) {
  constexpr int kLengths = 200;
  Runtime runtime = bench.open_runtime(policy);
  const double first = microseconds([&] { Call(bench, kLongest).run(runtime); });
  std::vector<double> times, cpu_times;
  for (int i = 1; i <= kLengths; ++i) {
    bench.device.synchronize(bench.stream.get());
    // Long enough, in all, for compiles to finish and load while calls are timed.
    std::this_thread::sleep_for(std::chrono::milliseconds(25));
    const Call call(bench, kLongest - i);
    const double cpu_start = thread_microseconds();
    times.push_back(microseconds([&] { call.run(runtime); }));
    cpu_times.push_back(thread_microseconds() - cpu_start);
  }
  bench.device.synchronize(bench.stream.get());
  siginfo_t info;
  const bool children = waitid(P_ALL, 0, &info, WEXITED | WNOHANG | WNOWAIT) == 0;
  const Counters counters = runtime.counters();
  fmt::print(
      "{}: median {:.0f} us, 99% {:.0f} us, longest {:.0f} us, {} of {} over 1 ms; most CPU time "
      "{:.0f} us\n"
      "  {} generic launches, {} compiles, {} child processes; the first call, which loads the "
      "generic variants, took {:.1f} ms\n",
      name, quantile(times, 0.5), quantile(times, 0.99), quantile(times, 1),
      std::ranges::count_if(times, [](double time) { return time > 1000; }), kLengths,
      quantile(cpu_times, 1), counters.generic_launches, counters.compiles,
      children ? "some" : "no", first / 1000);
}

void no_wait(const Bench& bench) {
  {
    jit::Jit jit = bench.open_jit();
    const templates::attention::Fields any_length{kHeads, kDim, 0, 0, DType::kBF16, DType::kBF16};
    for (const auto& variant : variants_for(bench.device.target(), any_length.signature())) {
      jit.get(runtime::request_for(variant));
    }
  }
  unseen_lengths(bench, ATTNJIT_ON_MISS_NEVER, "never");
  unseen_lengths(bench, ATTNJIT_ON_MISS_BACKGROUND, "background");
}

}  // namespace
}  // namespace attnjit

int main(int argc, char** argv) try {
  const std::string_view mode = argc == 2 ? argv[1] : "";
  if (mode != "warm" && mode != "no-wait") throw std::runtime_error("give warm or no-wait");
  const auto devices = attnjit::runtime::all_devices();
  if (devices.empty()) throw std::runtime_error("found no GPU");
  fmt::print("{}, {}\n", devices[0]->info().name, devices[0]->driver().version());
  (mode == "warm" ? attnjit::warm : attnjit::no_wait)(attnjit::Bench(*devices[0]));
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "bench_runtime: %s\n", error.what());
  return 1;
}
