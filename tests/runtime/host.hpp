// libattnjit.so as a host sees it, with real workers and caches, on the mock drivers and compiler.
#pragma once

#include <dlfcn.h>

#include <attnjit/attnjit.hpp>

#include "cache/bundle.hpp"
#include "cache/store.hpp"
#include "mocks/driver.hpp"
#include "mocks/installation.hpp"
#include "runtime/dispatcher.hpp"
#include "support/file.hpp"

namespace attnjit::mocks {

namespace fs = std::filesystem;

constexpr DLDevice kMi300{kDLROCM, 0}, kRadeon{kDLROCM, 1}, kH100{kDLCUDA, 0}, kV100{kDLCUDA, 1};

// Triangle attention. No kernel runs, so the addresses need no memory behind them.
struct Call : Attention {
  explicit Call(int64_t tokens, DLDevice device = kMi300, int64_t rows = 64, int64_t dim = 32)
      : shape{rows, 4, tokens, dim}, bias_shape{1, 4, tokens, tokens} {
    for (DLTensor& tensor : tensors) tensor = {kAddress, device, 4, {kDLBfloat, 16, 1}, shape};
    tensors[3].data = reinterpret_cast<void*>(1UL << 44);
    tensors[4].shape = bias_shape;
    q = &tensors[0], k = &tensors[1], v = &tensors[2], out = &tensors[3], bias = &tensors[4];
  }
  Call(const Call&) = delete;

  static inline void* const kAddress = reinterpret_cast<void*>(0x10000);
  static inline void* const kWorkspace = reinterpret_cast<void*>(1UL << 45);
  int64_t shape[4], bias_shape[4];
  DLTensor tensors[5];
};

inline void run(Runtime& runtime, const Call& call, void* stream = nullptr) {
  runtime.run(call, Call::kWorkspace, runtime.workspace_size(call), stream);
}

// Drivers cannot be unloaded, so all tests in a process share one installation.
inline const Installation& installation() {
  static const Installation shared;
  return shared;
}

inline void* symbol(const char* library, const char* name) {
  return dlsym(dlopen(installation().file(library).c_str(), RTLD_NOW), name);
}

inline DriverState& fresh_state(const char* library) {
  return *new (reinterpret_cast<DriverState* (*)()>(symbol(library, "mock_state"))()) DriverState{};
}

struct Host {
  Host() {
    for (const char* name : {"hold", "crash", "compiles"}) tools.clear(name);
    tools.install_compilers();
  }

  Runtime create(attnjit_on_miss on_miss = ATTNJIT_ON_MISS_DEFAULT) const {
    Options options;
    options.on_miss = on_miss;
    return Runtime(options);
  }

  static std::vector<templates::Variant> variants(const char* target, int tokens) {
    return variants_for(templates::find_target(target),
                        templates::parse_signature(fmt::format(
                            "heads=4 head_dim=32 queries={0} keys={0} bias=bf16", tokens)));
  }

  // With no length, only the generic variants.
  void prewarm(int tokens = 0, const char* target = "gfx942") const {
    jit::Jit jit(jit::Options::from_environment());
    for (const auto& variant : variants(target, tokens)) {
      jit.get(runtime::resolve(jit, variant).request);
    }
    tools.clear("compiles");
  }

  // Moves the store's entries into a bundle.
  fs::path export_bundle() const {
    cache::BundleWriter writer(home.path());
    cache::Store(home.path() / "cache", cache::Store::Access::kReadWrite, {}, {}, [] {
    }).for_each(true, [&](const cache::Record& record) { writer.add(record); });
    writer.finish().file.publish(home.path() / "kernels.bundle");
    fs::remove_all(home.path() / "cache");
    return home.path() / "kernels.bundle";
  }

  bool compile_started() const {
    return eventually([&] { return !tools.compiles().empty(); });
  }

  const Installation& tools = installation();
  DriverState& cuda = fresh_state("libcuda.so.1");
  DriverState& hip = fresh_state("libamdhip64.so.6");
  ScratchFolder home;
  ScopedVariable cache_dir{"ATTNJIT_CACHE_DIR", home.path() / "cache"};
  ScopedVariable nvrtc{"ATTNJIT_CUDA_PATH", tools.prefix()};
  ScopedVariable no_bundles{"ATTNJIT_BUNDLES", std::nullopt};
  ScopedVariable no_policy{"ATTNJIT_ON_MISS", std::nullopt};
  ScopedVariable usual_tuning{"ATTNJIT_TUNE", std::nullopt};
  ScopedVariable no_log{"ATTNJIT_LOG", std::nullopt};
};

}  // namespace attnjit::mocks
