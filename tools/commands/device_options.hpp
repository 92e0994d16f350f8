#pragma once

#include "command.hpp"
#include "gpu/executor.hpp"
#include "selftest/catalogue.hpp"
#include "support/env.hpp"

// What selftest, bench and tune share.
namespace attnjit::cli {

struct DeviceOptions {
  int device = 0;
  int jobs = usable_cores();

  void define(CLI::App& command);
  const runtime::Device& open() const;
  jit::Options jit_options(const Context& context, bool strict) const;
  void compile(gpu::Kernels& kernels, std::span<const templates::Variant> variants) const;
};

// The case with the device's compute units, by which a plan picks tiles, unless it names its own.
harness::Case planned_for(const runtime::Device& device, harness::Case c);

// Why the case does not fit the device's free memory, or nothing.
std::string refusal(const runtime::Device& device, const harness::Case& c);

// "AMD Instinct MI300X (gfx942:sramecc+:xnack-), 304 compute units, 192 GiB, HIP 6.3.42134"
std::string describe(const runtime::Device& device);
Json to_json(const runtime::Device& device);

// The model calls that bench and tune run.
struct CallOptions {
  Words calls, lengths;  // each command starts with its own defaults
  std::string dtype = "bf16", precision = "full", mask = "padding";
  int rows = 0, heads = 0, head_dim = 0;
  bool backward = false;
  double milliseconds = 100;

  void define(CLI::App& command);
  std::vector<int> token_counts() const;

  // If `calls` are the command's `usual` ones, a pair layer is left out where the options ask for
  // what it does not have.
  std::vector<harness::ModelCall> select(const Words& usual) const;

 private:
  std::vector<harness::ModelCall> select_one(const std::string& name) const;
};

// "forward", "backward-key"
std::string role_of(std::string_view kernel);

}  // namespace attnjit::cli
