#include "selftest_device.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <mutex>

#include "frame/output.hpp"
#include "jobs/lengths.hpp"
#include "runtime/requests.hpp"
#include "selftest/parallel.hpp"
#include "support/env.hpp"
#include "support/error.hpp"

namespace attnjit::cli {

using templates::Variant;

void DeviceOptions::define(CLI::App& command) {
  command.add_option("--device", device, "Which GPU to use, counted from 0")
      ->option_text("N")
      ->check(CLI::Range(0, 1023));
  command.add_option("-j,--jobs", jobs, "Compiles at once (default: one for each core)")
      ->option_text("N")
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
  if (jobs > 0) options.workers = jobs;
  return options;
}

size_t Kernels::compile(std::span<const Variant> variants, int jobs) {
  std::vector<Kernel*> wanted;
  for (const Variant& variant : variants) {
    const auto [entry, added] = kernels_.try_emplace(variant, Kernel{.variant = variant});
    if (added) wanted.push_back(&entry->second);
  }
  Progress progress("compiling", wanted.size());
  std::mutex mutex;
  size_t done = 0, failed = 0;
  selftest::parallel_for(wanted.size(), jobs > 0 ? jobs : usable_cores(), [&](size_t i) {
    Kernel& kernel = *wanted[i];
    try {
      if (tiles_ == Tiles::kTuned) kernel.variant = runtime::resolve(jit_, kernel.variant).variant;
      const jit::Request request = runtime::request_for(kernel.variant);
      kernel.name = request.name;
      kernel.code = jit_.get(request).bytes();
    } catch (const Error& error) {
      if (error.code() == ErrorCode::kStorage) throw;
      kernel.error = error.what();
    }
    const std::scoped_lock lock(mutex);
    failed += !kernel.error.empty();
    progress.show(++done);
  });
  return failed;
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

void DeviceExecutor::launch(const Variant& variant, const kernels::Args& args) {
  const Kernels::Kernel& kernel = kernels_.at(variant);
  runtime::Module& module = modules_[variant];
  if (module.function == nullptr) {
    module = device_.load(kernel.code, kernel.name, dynamic_shared_bytes(kernel.variant));
  }
  const templates::LaunchShape shape = launch_shape(kernel.variant, args);
  device_.launch(runtime::Device::Scope(device_), module, shape.grid, shape.threads, &args,
                 nullptr);
}

std::string DeviceExecutor::refusal(const selftest::Case& c) const {
  const size_t needed = selftest::bytes_needed(target(), c), available = device_.free_memory();
  if (needed <= available / 10 * 9) return {};
  return fmt::format("needs {} of device memory, and {} is free", format_bytes(needed),
                     format_bytes(available));
}

double DeviceExecutor::time(const std::function<void()>& enqueue, double budget) const {
  constexpr int kSamples = 5;
  const auto mean_of = [&](int repeats) {
    const auto enqueue_all = [&] {
      for (int i = 0; i < repeats; ++i) enqueue();
    };
    return device_.time(nullptr, enqueue_all) / repeats;
  };
  enqueue();
  const double guess = std::max(mean_of(1), 1e-3);
  const auto repeats = static_cast<int>(std::clamp(budget / (kSamples + 1) / guess, 1.0, 1000.0));
  if (repeats > 1) mean_of(repeats);  // lets the clocks rise
  std::array<double, kSamples> samples;
  for (double& sample : samples) sample = mean_of(repeats);
  std::ranges::sort(samples);
  return samples[kSamples / 2];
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

void CallOptions::define(CLI::App& command, const std::string& default_calls,
                         const std::string& default_lengths) {
  std::vector<std::string> names;
  for (const selftest::Case& c : selftest::model_calls(1)) names.push_back(c.name);
  command.add_option("--calls", calls, "The models' calls (default: " + default_calls + ")")
      ->option_text("NAME")
      ->delimiter(',')
      ->check(CLI::IsMember(names));
  command.add_option("--lengths", lengths, "Token counts (default: " + default_lengths + ")")
      ->option_text("LIST")
      ->delimiter(',');
  command.add_option("--dtype", dtype, "The tensors' type (default: bf16)")
      ->option_text("TYPE")
      ->check(CLI::IsMember({"bf16", "fp16", "fp32"}));
  command.add_option("--precision", precision, "bf16 rounds fp32 tensors inside the kernel")
      ->option_text("NAME")
      ->check(CLI::IsMember({"full", "bf16"}));
  command.add_option("--mask", mask, "Masked keys: the last 20 (default), 30%, or no mask")
      ->option_text("KIND")
      ->check(CLI::IsMember({"padding", "random", "none"}));
  command.add_option("--rows", rows, "Rows, in place of the call's own")
      ->option_text("N")
      ->check(CLI::Range(1, 1 << 24));
  command.add_option("--heads", heads, "Heads, in place of the call's own")
      ->option_text("H")
      ->check(CLI::Range(1, 1024));
  command.add_option("--head-dim", head_dim, "Head dimension, in place of the call's own")
      ->option_text("D")
      ->check(CLI::Range(1, templates::kMaxHeadDim));
  command.add_flag("--backward", backward, "Include the backward pass");
  command.add_option("--milliseconds", milliseconds, "Time for each measurement (default: 100)")
      ->option_text("MS")
      ->check(CLI::Range(0.0, 60'000.0));
  default_calls_ = default_calls;
  default_lengths_ = default_lengths;
}

std::vector<CallOptions::Call> CallOptions::select() const {
  const std::string wanted = calls.empty() ? fmt::format(",{},", default_calls_)
                                           : fmt::format(",{},", fmt::join(calls, ","));
  const std::vector<int> counts = jobs::parse_lengths(
      lengths.empty() ? default_lengths_ : fmt::format("{}", fmt::join(lengths, ",")),
      {"--lengths"});
  std::vector<Call> selected;
  for (size_t call = 0; call < selftest::model_calls(1).size(); ++call) {
    for (const int tokens : counts) {
      selftest::Case c = selftest::model_calls(tokens)[call];
      if (wanted.find("," + c.name + ",") == std::string::npos) continue;
      c = with_dtype(c, templates::parse_dtype(dtype));
      if (precision == "bf16") c.precision = templates::Precision::kBF16;
      c.masking = mask == "random" ? selftest::Masking::kScattered : selftest::Masking::kPadding;
      if (mask == "none") c.mask = templates::DType::kNone;
      if (rows > 0) c.rows = rows;
      if (heads > 0) c.heads = heads;
      if (head_dim > 0) c.dim = head_dim;
      c.backward = backward;
      selected.push_back({c, tokens});
    }
  }
  return selected;
}

std::vector<std::string> kernel_roles() {
  // In the order of templates::Kernel.
  return {"pack",           "forward",      "forward-online", "backward-prepare",
          "backward-query", "backward-key", "backward-bias",  "backward-reduce"};
}

std::string role_of(const Variant& variant) {
  return kernel_roles().at(static_cast<size_t>(variant.kernel));
}

double teraflops(const selftest::Case& c, selftest::Pass pass, double milliseconds) {
  const double scores = static_cast<double>(c.all_rows()) * c.heads * c.queries * c.keys;
  return scores * c.dim * 2 * (pass == selftest::Pass::kForward ? 2 : 5) / milliseconds / 1e9;
}

}  // namespace attnjit::cli
