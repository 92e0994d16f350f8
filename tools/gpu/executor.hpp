#pragma once

#include <functional>
#include <map>
#include <span>
#include <string>
#include <unordered_map>
#include <vector>

#include "jit/code_object.hpp"
#include "jit/jit.hpp"
#include "runtime/driver.hpp"
#include "templates/check/trial.hpp"

// Runs selftest's cases on a GPU.
namespace attnjit::gpu {

// Whether a variant runs with the tile that it names, or with the one that tuning stored for it.
enum class Tiles { kAsGiven, kTuned };

// Compiled kernels by variant.
class Kernels {
 public:
  struct Kernel {
    templates::Variant variant;  // with the tile that it was compiled for
    std::string name, code;
    std::string error;  // why there is no code
  };

  // `model` is that of the GPU, if there is one.
  Kernels(jit::Jit& jit, Tiles tiles, std::string model = {})
      : jit_(jit), tiles_(tiles), model_(std::move(model)) {}

  // Finds or compiles, `jobs` at a time. One thread at a time calls progress(done, total).
  void compile(std::span<const templates::Variant> variants, int jobs,
               const std::function<void(size_t, size_t)>& progress);

  // Throws the compiler's error for a variant that has no code.
  const Kernel& at(const templates::Variant& variant) const;
  jit::KernelInfo info(const templates::Variant& variant) const;

 private:
  jit::Jit& jit_;
  Tiles tiles_;
  std::string model_;
  std::unordered_map<templates::Variant, Kernel, templates::VariantHash> kernels_;
};

class DeviceExecutor final : public harness::Executor {
 public:
  DeviceExecutor(const runtime::Device& device, const Kernels& kernels)
      : device_(device), kernels_(kernels) {}

  const templates::Target& target() const override { return device_.target(); }
  std::byte* allocate(size_t bytes) override;
  void release(std::byte* memory) noexcept override { memory_.erase(memory); }
  void upload(std::byte* to, const std::byte* from, size_t bytes) override;
  void download(std::byte* to, const std::byte* from, size_t bytes) override;
  void launch(const templates::Variant& variant, templates::Parameter parameter) override;

  const Kernels& kernels() const { return kernels_; }

  using Enqueue = std::function<void()>;

  // The median time of `enqueue` in milliseconds, from about `budget` milliseconds of repeats.
  double time(const Enqueue& enqueue, double budget) const;

  // The same for each of several. They take turns, since a GPU under load lowers its clocks.
  std::vector<double> time_in_turns(std::span<const Enqueue> works, double budget) const;

 private:
  const runtime::Device& device_;
  const Kernels& kernels_;
  std::map<std::byte*, runtime::Handle> memory_;
  std::unordered_map<templates::Variant, runtime::Module, templates::VariantHash> modules_;
};

}  // namespace attnjit::gpu
