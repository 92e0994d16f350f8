// The CPU time of attnjit_run at unseen lengths, with many bundles in ATTNJIT_BUNDLES. It runs on
// the tests' mock driver, so only the host's side is timed.
//
//   many_bundles [COUNT]   2000 unless given; each holds 20 entries
#include <algorithm>
#include <attnjit/attnjit.hpp>
#include <chrono>
#include <ctime>
#include <thread>

#include "cache/bundle.hpp"
#include "cache/samples.hpp"
#include "mocks/installation.hpp"
#include "support/dynamic_library.hpp"
#include "support/scratch_folder.hpp"

namespace attnjit {
namespace {

namespace fs = std::filesystem;

constexpr int kEntriesPerBundle = 20;
constexpr int kLengths = 200;

void make_bundles(const fs::path& folder, int count) {
  cache::Record record = cache::seal(cache::test::sample(1));
  for (int number = 0; number < count; ++number) {
    cache::BundleWriter writer(folder);
    for (int i = 0; i < kEntriesPerBundle; ++i) {
      record.key = cache::Hasher().add(number).add(i).finish();
      record.checksum = cache::checksum_of(record);
      writer.add(record);
    }
    fs::rename(writer.finish().file.path(), folder / fmt::format("{}.bundle", number));
  }
}

// Triangle attention. No kernel runs, so the addresses need no memory behind them.
void run(Runtime& runtime, std::int64_t tokens) {
  std::int64_t shape[] = {64, 4, tokens, 32};
  std::int64_t bias_shape[] = {1, 4, tokens, tokens};
  const auto address = [](std::uintptr_t number) { return reinterpret_cast<void*>(number << 40); };
  const DLTensor input{address(1), {kDLROCM, 0}, 4, {kDLBfloat, 16, 1}, shape};
  const DLTensor bias{address(2), input.device, 4, input.dtype, bias_shape};
  const DLTensor out{address(3), input.device, 4, input.dtype, shape};
  Attention call;
  call.q = call.k = call.v = &input;
  call.bias = &bias;
  call.out = &out;
  runtime.run(call, address(4), runtime.workspace_size(call), nullptr);
}

double thread_milliseconds() {
  timespec now{};
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
  return 1e3 * static_cast<double>(now.tv_sec) + 1e-6 * static_cast<double>(now.tv_nsec);
}

void measure(const fs::path& bundles, attnjit_on_miss policy, const char* name) {
  Options options;
  options.bundles = bundles.c_str();
  options.on_miss = policy;
  const double start = thread_milliseconds();
  Runtime runtime(options);
  run(runtime, 512);
  const double first = thread_milliseconds() - start;
  std::vector<double> times;
  for (int i = 1; i <= kLengths; ++i) {
    const double before = thread_milliseconds();
    run(runtime, 512 + kLengths * policy + i);
    times.push_back(thread_milliseconds() - before);
    std::this_thread::sleep_for(std::chrono::milliseconds(10));  // the background gets its turn
  }
  std::ranges::sort(times);
  fmt::print(
      "{:10}  start and first call {:.0f} ms; of {} unseen lengths, median {:.2f} ms, "
      "longest {:.2f} ms\n",
      name, first, runtime.counters().generic_launches - 1, times[kLengths / 2], times.back());
}

}  // namespace
}  // namespace attnjit

int main(int argc, char** argv) try {
  using namespace attnjit;
  const mocks::Installation tools;
  const ScratchFolder home;
  const ScratchFolder bundles;
  const mocks::ScopedVariable rocm("ATTNJIT_ROCM_PATH", tools.prefix());
  const mocks::ScopedVariable cache_dir("ATTNJIT_CACHE_DIR", home.path());
  const DynamicLibrary driver(tools.file("libamdhip64.so.6"), ErrorCode::kDevice);
  make_bundles(bundles.path(), argc > 1 ? std::stoi(argv[1]) : 2000);
  Runtime compiles_the_generic_kernels;
  run(compiles_the_generic_kernels, 64);
  measure(bundles.path(), ATTNJIT_ON_MISS_NEVER, "never");
  measure(bundles.path(), ATTNJIT_ON_MISS_BACKGROUND, "background");
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "many_bundles: %s\n", error.what());
  return 1;
}
