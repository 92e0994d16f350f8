#include "gpu/executor.hpp"

#include <algorithm>
#include <array>
#include <mutex>

#include "runtime/requests.hpp"
#include "runtime/tuning/verdict.hpp"
#include "support/error.hpp"
#include "support/limits.hpp"
#include "templates/check/parallel.hpp"

namespace attnjit::gpu {

using templates::Variant;

void Kernels::compile(std::span<const Variant> variants, int jobs,
                      const std::function<void(size_t, size_t)>& progress) {
  std::vector<Kernel*> wanted;
  for (const Variant& variant : variants) {
    const auto [entry, added] = kernels_.try_emplace(variant, Kernel{.variant = variant});
    if (added) wanted.push_back(&entry->second);
  }
  std::mutex mutex;
  size_t done = 0;
  harness::parallel_for(wanted.size(), affordable_compiles(jobs), [&](size_t i) {
    Kernel& kernel = *wanted[i];
    try {
      if (tiles_ == Tiles::kTuned)
        kernel.variant = runtime::resolve(jit_, kernel.variant, model_).variant;
      const jit::Request request = runtime::request_for(kernel.variant);
      kernel.name = request.name;
      kernel.code = jit_.get(request).bytes();
    } catch (const Error& error) {
      if (error.code() == ErrorCode::kStorage) throw;
      kernel.error = error.what();
    }
    const std::scoped_lock lock(mutex);
    progress(++done, wanted.size());
  });
}

const Kernels::Kernel& Kernels::at(const Variant& variant) const {
  const Kernel& kernel = kernels_.at(variant);
  if (!kernel.error.empty()) fail(ErrorCode::kCompiler, "{}", kernel.error);
  return kernel;
}

jit::KernelInfo Kernels::info(const Variant& variant) const {
  return jit::read_kernels(at(variant).code).at(0);
}

std::byte* DeviceExecutor::allocate(size_t bytes) {
  runtime::Handle handle = device_.allocate(bytes);
  auto* memory = static_cast<std::byte*>(handle.get());
  memory_.emplace(memory, std::move(handle));
  return memory;
}

void DeviceExecutor::upload(std::byte* to, const std::byte* from, size_t bytes) {
  device_.upload(to, from, bytes);
}

void DeviceExecutor::download(std::byte* to, const std::byte* from, size_t bytes) {
  device_.synchronize();
  device_.download(to, from, bytes);
}

void DeviceExecutor::launch(const Variant& variant, templates::Parameter parameter) {
  const Kernels::Kernel& kernel = kernels_.at(variant);
  runtime::Module& module = modules_[variant];
  if (module.function == nullptr) {
    module = device_.load(kernel.code, kernel.name, kernel.variant);
  }
  const templates::LaunchShape shape = launch_shape(kernel.variant, parameter);
  device_.launch(runtime::Device::Scope(device_), module, shape.grid, shape.threads,
                 parameter.bytes, nullptr);
}

std::vector<double> DeviceExecutor::time_in_turns(std::span<const Enqueue> works,
                                                  double budget) const {
  constexpr int kSamples = 5;
  struct Series {
    const Enqueue& enqueue;
    int repeats = 1;
    std::array<double, kSamples> samples{};
  };
  const auto mean_of = [&](const Series& series) {
    const auto enqueue_all = [&] {
      for (int i = 0; i < series.repeats; ++i) series.enqueue();
    };
    return device_.time(nullptr, enqueue_all) / series.repeats;
  };

  std::vector<Series> all;
  for (const Enqueue& enqueue : works) {
    Series& series = all.emplace_back(enqueue);
    enqueue();
    const double guess = std::max(mean_of(series), 1e-3);
    series.repeats = static_cast<int>(std::clamp(budget / (kSamples + 1) / guess, 1.0, 1000.0));
    if (series.repeats > 1) mean_of(series);  // lets the clocks rise
  }
  for (int sample = 0; sample < kSamples; ++sample) {
    for (Series& series : all) series.samples[sample] = mean_of(series);
  }

  std::vector<double> medians;
  medians.reserve(all.size());
  for (Series& series : all) medians.push_back(runtime::median_of(series.samples));
  return medians;
}

double DeviceExecutor::time(const Enqueue& enqueue, double budget) const {
  return time_in_turns({&enqueue, 1}, budget).front();
}

}  // namespace attnjit::gpu
