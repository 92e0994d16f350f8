#pragma once

#include <functional>
#include <map>
#include <span>
#include <string>
#include <unordered_map>
#include <vector>

#include "command.hpp"
#include "jit/code_object.hpp"
#include "jit/jit.hpp"
#include "runtime/driver.hpp"
#include "selftest/trial.hpp"

// What selftest, bench and tune share.
namespace attnjit::cli {

struct DeviceOptions {
  int device = 0;
  int jobs = 0;

  void define(CLI::App& command);
  const runtime::Device& open() const;
  jit::Options jit_options(const Context& context, bool strict) const;
};

// Whether a variant runs with the tile that it names, or with the one that `tune` stored for it.
enum class Tiles { kAsGiven, kTuned };

// Compiled kernels by variant.
class Kernels {
 public:
  struct Kernel {
    templates::Variant variant;  // with the tile that it was compiled for
    std::string name, code;
    std::string error;  // why there is no code
  };

  Kernels(jit::Jit& jit, Tiles tiles) : jit_(jit), tiles_(tiles) {}

  // Finds or compiles, `jobs` at a time (0 for all cores), and returns how many have no code.
  size_t compile(std::span<const templates::Variant> variants, int jobs);

  // Throws the compiler's error for a variant that has no code.
  const Kernel& at(const templates::Variant& variant) const;
  jit::KernelInfo info(const templates::Variant& variant) const;

 private:
  jit::Jit& jit_;
  Tiles tiles_;
  std::unordered_map<templates::Variant, Kernel, templates::VariantHash> kernels_;
};

class DeviceExecutor final : public selftest::Executor {
 public:
  DeviceExecutor(const runtime::Device& device, const Kernels& kernels)
      : device_(device), kernels_(kernels) {}

  const templates::Target& target() const override { return device_.target(); }
  std::byte* allocate(size_t bytes) override;
  void release(std::byte* memory) noexcept override { memory_.erase(memory); }
  void upload(std::byte* to, const std::byte* from, size_t bytes) override;
  void download(std::byte* to, const std::byte* from, size_t bytes) override;
  void launch(const templates::Variant& variant, const kernels::Args& args) override;

  // Why the case does not fit the free memory, or nothing.
  std::string refusal(const selftest::Case& c) const;

  // The median time of `enqueue` in milliseconds, from about `budget` milliseconds of repeats.
  double time(const std::function<void()>& enqueue, double budget) const;

 private:
  const runtime::Device& device_;
  const Kernels& kernels_;
  std::map<std::byte*, runtime::Handle> memory_;
  std::unordered_map<templates::Variant, runtime::Module, templates::VariantHash> modules_;
};

// "AMD Instinct MI300X (gfx942:sramecc+:xnack-), 304 compute units, 192 GiB, HIP 6.3.42134"
std::string describe(const runtime::Device& device);
Json to_json(const runtime::Device& device);

// The model calls that bench and tune run.
struct CallOptions {
  std::vector<std::string> calls, lengths;
  std::string dtype = "bf16", precision = "full", mask = "padding";
  int rows = 0, heads = 0, head_dim = 0;
  bool backward = false;
  double milliseconds = 100;

  void define(CLI::App& command, const std::string& default_calls,
              const std::string& default_lengths);

  struct Call {
    selftest::Case test_case;
    int tokens;
  };
  std::vector<Call> select() const;

 private:
  std::string default_calls_, default_lengths_;
};

// "forward", "backward-key"
std::string role_of(const templates::Variant& variant);
std::vector<std::string> kernel_roles();

// Counts two products in the forward pass and five in the backward pass, as is usual.
double teraflops(const selftest::Case& c, selftest::Pass pass, double milliseconds);

}  // namespace attnjit::cli
