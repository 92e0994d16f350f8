#include "simulator/simulator.hpp"

#include <sys/mman.h>

#include <cstring>
#include <filesystem>

#include "cache/key.hpp"
#include "simulator/block.hpp"
#include "support/dynamic_library.hpp"
#include "support/env.hpp"
#include "support/file.hpp"
#include "support/process.hpp"
#include "templates/source.hpp"

extern "C" {
void __asan_poison_memory_region(const volatile void* address, size_t bytes);
void __asan_unpoison_memory_region(const volatile void* address, size_t bytes);

// The leak check needs ptrace, which containers often forbid, and kernels allocate nothing.
__attribute__((visibility("default"))) const char* __asan_default_options() {
  return "detect_leaks=0:malloc_context_size=0:quarantine_size_mb=16";
}
}

namespace attnjit::simulator {
namespace {

namespace fs = std::filesystem;

// Poisoned address space on each side of an allocation.
constexpr size_t kMoat = 1 << 16;

std::vector<std::string> compile_command(const fs::path& prelude) {
  // Optimising a kernel takes far longer than running the tests' small cases unoptimised.
  return {ATTNJIT_CLANG,
          "-std=c++20",
          "-O" + get_env("ATTNJIT_SIMULATOR_OPTIMISE").value_or("0"),
          "-gline-tables-only",
          "-march=x86-64-v3",
          "-ffp-contract=off",
          "-fno-strict-aliasing",
          "-fno-exceptions",
          "-fsanitize=address,alignment,signed-integer-overflow,array-bounds",
          "-fno-sanitize-recover=all",
          "-mllvm=-asan-stack=0",
          "-mllvm=-asan-globals=0",
          "-ftrivial-auto-var-init=pattern",
          "-w",
          "-fvisibility=hidden",
          "-fPIC",
          "-shared",
          "-nostdlib",
          "-include",
          prelude};
}

void run_compiler(const std::vector<std::string>& command) {
  ChildProcess child(command, environment());
  ChildProcess::Exchange exchange{.timeout = std::chrono::minutes(10)};
  child.exchange(exchange);
  const ChildProcess::Ending ending = child.finish(std::chrono::seconds(10));
  if (!ending.success) {
    fail(ErrorCode::kCompiler, "clang++ {}:\n{}", ending.description, exchange.output);
  }
}

}  // namespace

HostKernel build(templates::Vendor vendor, const std::string& source, const std::string& name,
                 Sanitizers sanitizers) {
  const fs::path preludes = ATTNJIT_PRELUDE_DIR;
  const char* prelude = vendor == templates::Vendor::kAmd ? "amd.hpp" : "nvidia.hpp";
  std::vector<std::string> command = compile_command(preludes / prelude);
  if (sanitizers == Sanitizers::kOff) command.emplace_back("-fno-sanitize=all");

  cache::Hasher hasher;
  hasher.add(source);
  for (const std::string& word : command) hasher.add(word);
  for (const char* file : {"machine.hpp", "common.hpp", prelude}) {
    hasher.add(read_file(preludes / file));
  }
  const fs::path folder = ATTNJIT_SIMULATOR_CACHE;
  const std::string stem = folder / hasher.finish().hex();

  if (!fs::exists(stem + ".so")) {
    fs::create_directories(folder);
    write_file(stem + ".cpp", source);  // kept, since a sanitizer's report names its lines
    TempFile output(folder);
    command.insert(command.end(), {stem + ".cpp", "-o", output.path()});
    run_compiler(command);
    output.publish(stem + ".so");
  }

  const DynamicLibrary library(stem + ".so", ErrorCode::kCompiler);
  HostKernel kernel;
  kernel.entry = library[name];
  const unsigned* threads = library["declared_threads"];
  kernel.declared_threads = *threads;
  return kernel;
}

// Mapped by hand, so that a tensor which spans gigabytes costs only the pages that it uses.
std::byte* Simulator::allocate(size_t bytes) {
  void* mapped = mmap(nullptr, bytes + 2 * kMoat, PROT_READ | PROT_WRITE,
                      MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (mapped == MAP_FAILED) fail(ErrorCode::kDevice, "cannot map {} bytes", bytes);
  std::byte* memory = static_cast<std::byte*>(mapped) + kMoat;
  __asan_poison_memory_region(mapped, kMoat);
  __asan_poison_memory_region(memory + bytes, kMoat);
  sizes_[memory] = bytes;
  return memory;
}

void Simulator::release(std::byte* memory) noexcept {
  const size_t bytes = sizes_.extract(memory).mapped();
  __asan_unpoison_memory_region(memory - kMoat, kMoat);
  __asan_unpoison_memory_region(memory + bytes, kMoat);
  munmap(memory - kMoat, bytes + 2 * kMoat);
}

void Simulator::upload(std::byte* to, const std::byte* from, size_t bytes) {
  std::memcpy(to, from, bytes);
}

void Simulator::download(std::byte* to, const std::byte* from, size_t bytes) {
  std::memcpy(to, from, bytes);
}

void Simulator::launch(const templates::Variant& variant, templates::Parameter parameter) {
  HostKernel& kernel = kernels_[variant];
  if (kernel.entry == nullptr) {
    kernel = build(target_.vendor, preamble_ + source(variant), kernel_name(variant));
  }
  const templates::LaunchShape shape = launch_shape(variant, parameter);
  if (shape.threads != kernel.declared_threads) {
    fail(ErrorCode::kDevice, "{} is launched with {} threads but built for {}",
         kernel_name(variant), shape.threads, kernel.declared_threads);
  }
  // A struct of any size is passed on the stack, from the same first byte.
  using Bytes = std::array<std::byte, templates::kMaxParameterBytes>;
  flush_f16_operands(target_.name == "gfx90a");
  try {
    run({.grid = shape.grid,
         .threads = shape.threads,
         .wave_size = static_cast<uint32_t>(target_.family.arch.wave_size),
         .dynamic_shared_bytes = dynamic_shared_bytes(variant),
         .max_shared_bytes = static_cast<uint32_t>(target_.max_shared_bytes),
         .seed = launches_++,
         .kernel = [&] {
           reinterpret_cast<void (*)(Bytes)>(kernel.entry)(parameter.as<Bytes>());
         }});
  } catch (const Error& error) {
    fail(error.code(), "{}: {}", kernel_name(variant), error.what());
  }
}

}  // namespace attnjit::simulator
