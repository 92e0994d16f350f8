#pragma once

#include <map>
#include <string>
#include <unordered_map>

#include "templates/check/executor.hpp"

namespace attnjit::simulator {

// A kernel built for the host.
struct HostKernel {
  void* entry = nullptr;
  unsigned declared_threads = 0;
};

// The sanitizers need their runtime to be the first library of the process.
enum class Sanitizers { kOn, kOff };

// Builds `source` with clang++, after the vendor's prelude, and loads it.
// Builds are kept by the hash of their input. Throws Error(kCompiler) with clang's log.
HostKernel build(templates::Vendor vendor, const std::string& source, const std::string& name,
                 Sanitizers sanitizers = Sanitizers::kOn);

// Runs the generator's kernels for a target on the host. An access out of bounds or misaligned, or
// a signed overflow, ends the process with the sanitizer's report.
class Simulator final : public harness::Executor {
 public:
  // `preamble` comes before each kernel's source.
  explicit Simulator(const templates::Target& target, std::string preamble = {})
      : target_(target), preamble_(std::move(preamble)) {}

  const templates::Target& target() const override { return target_; }
  std::byte* allocate(size_t bytes) override;
  void release(std::byte* memory) noexcept override;
  void upload(std::byte* to, const std::byte* from, size_t bytes) override;
  void download(std::byte* to, const std::byte* from, size_t bytes) override;
  void launch(const templates::Variant& variant, templates::Parameter parameter) override;

  size_t kernel_count() const { return kernels_.size(); }

 private:
  const templates::Target& target_;
  std::string preamble_;

  std::unordered_map<templates::Variant, HostKernel, templates::VariantHash> kernels_;
  std::map<std::byte*, size_t> sizes_;
  uint64_t launches_ = 0;
};

}  // namespace attnjit::simulator
