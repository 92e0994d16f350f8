#include "device_options.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <ranges>

#include "frame/output.hpp"
#include "jobs/lengths.hpp"
#include "support/error.hpp"

namespace attnjit::cli {

using templates::Variant;

constexpr std::string_view kPairLayerCalls[] = {"triangle-attention", "trimul", "transition"};

void DeviceOptions::define(CLI::App& command) {
  add_value(command, "--device", "N", device, "Which GPU to use, counted from 0")
      ->check(CLI::Range(0, 1023));
  add_value(command, "-j,--jobs", "N", jobs, "Compiles at once (default: one for each core)")
      ->check(CLI::Range(1, 1024));
}

const runtime::Device& DeviceOptions::open() const {
  const std::vector<const runtime::Device*> devices = runtime::all_devices();
  if (devices.empty()) fail(ErrorCode::kDevice, "found no GPU; `attnjit doctor` says why");
  if (static_cast<size_t>(device) >= devices.size()) {
    fail(ErrorCode::kInvalidArgument, "there is no device {}: this node has {}", device,
         count_of(devices.size(), "GPU"));
  }
  return *devices[device];
}

jit::Options DeviceOptions::jit_options(const Context& context, bool strict) const {
  jit::Options options = jit::Options::from_environment(context.cache_dir, strict);
  options.workers = jobs;
  return options;
}

void DeviceOptions::compile(gpu::Kernels& kernels, std::span<const Variant> variants) const {
  std::optional<Progress> progress;
  kernels.compile(variants, jobs, [&](size_t done, size_t total) {
    (progress ? *progress : progress.emplace("compiling", total)).show(done);
  });
}

harness::Case planned_for(const runtime::Device& device, harness::Case c) {
  if (c.problem.compute_units == 0) c.problem.compute_units = device.info().compute_units;
  return c;
}

std::string refusal(const runtime::Device& device, const harness::Case& c) {
  const size_t needed = harness::bytes_needed(device.target(), c), available = device.free_memory();
  if (needed <= available / 10 * 9) return {};
  return fmt::format("needs {} of device memory, and {} is free", format_bytes(needed),
                     format_bytes(available));
}

std::string describe(const runtime::Device& device) {
  const runtime::DeviceInfo& info = device.info();
  return fmt::format("{} ({}), {} compute units, {}, {}", info.name, info.arch, info.compute_units,
                     format_bytes(info.memory_bytes), device.driver().version());
}

Json to_json(const runtime::Device& device) {
  const runtime::DeviceInfo& info = device.info();
  return Json::object({{"name", info.name},
                       {"arch", info.arch},
                       {"compute_units", info.compute_units},
                       {"memory_bytes", info.memory_bytes},
                       {"driver", device.driver().version()}});
}

void CallOptions::define(CLI::App& command) {
  const auto as_default = [](const Words& words) {
    return fmt::format(" (default: {})", fmt::join(words, ","));
  };
  add_list(command, "--calls", "NAME", calls, "The models' calls" + as_default(calls));
  add_list(command, "--lengths", "LIST", lengths, "Token counts" + as_default(lengths));
  add_value(command, "--dtype", "TYPE", dtype, "The tensors' type (default: bf16)")
      ->check(CLI::IsMember({"bf16", "fp16", "fp32"}));
  add_value(command, "--precision", "NAME", precision, "For fp32 tensors (default: full)")
      ->check(CLI::IsMember({"full", "tf32", "bf16"}));
  add_value(command, "--mask", "KIND", mask, "Masked keys: the last 20 (default), 30%, or no mask")
      ->check(CLI::IsMember({"padding", "random", "none"}));
  add_value(command, "--rows", "N", rows, "Rows, in place of the call's own")
      ->check(CLI::Range(1, 1 << 24));
  add_value(command, "--heads", "H", heads, "Heads, in place of the call's own")
      ->check(CLI::Range(1, 1024));
  add_value(command, "--head-dim", "D", head_dim, "Head dimension, in place of the call's own")
      ->check(CLI::Range(1, 1024));
  command.add_flag("--backward", backward, "Include the backward pass");
  add_value(command, "--milliseconds", "MS", milliseconds,
            "Time for each measurement (default: 100)")
      ->check(CLI::Range(0.0, 60'000.0));
}

std::vector<int> CallOptions::token_counts() const {
  return jobs::parse_lengths(fmt::to_string(fmt::join(lengths, ",")), {"--lengths"});
}

std::vector<harness::ModelCall> CallOptions::select(const Words& usual) const {
  std::vector<harness::ModelCall> selected;
  for (const std::string& name : calls) {
    try {
      std::ranges::copy(select_one(name), std::back_inserter(selected));
    } catch (const Error&) {
      if (calls != usual || std::ranges::count(kPairLayerCalls, name) == 0) throw;
    }
  }
  return selected;
}

std::vector<harness::ModelCall> CallOptions::select_one(const std::string& name) const {
  std::string fields;
  if (heads > 0) fields += fmt::format(" heads={}", heads);
  if (head_dim > 0) fields += fmt::format(" head_dim={}", head_dim);
  std::vector<harness::ModelCall> selected;
  for (const int tokens : token_counts()) {
    const std::vector<harness::ModelCall> known = selftest::model_calls(tokens);
    const auto found = std::ranges::find(known, name, &harness::ModelCall::name);
    if (found == known.end()) {
      fail(ErrorCode::kInvalidArgument, "--calls: {} is none of {}", name,
           fmt::join(known | std::views::transform(&harness::ModelCall::name), ", "));
    }
    harness::ModelCall& call = selected.emplace_back(*found);
    for (const templates::Field& field : call.signature.operation->fields) {
      if (field.name == "dtype") set_fields(call.signature, "dtype=" + dtype);
      if (field.name == "precision") set_fields(call.signature, "precision=" + precision);
    }
    set_fields(call.signature, fields);
    validate(call.signature);
    call.mask = mask;
    call.backward = backward;
    if (rows > 0) call.rows = rows;
  }
  return selected;
}

std::string role_of(std::string_view kernel) {
  std::string role(kernel);
  std::ranges::replace(role, '_', '-');
  return role;
}

}  // namespace attnjit::cli
