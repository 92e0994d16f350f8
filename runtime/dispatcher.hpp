#pragma once

#include <array>
#include <atomic>
#include <filesystem>
#include <memory>
#include <optional>

#include "runtime/loader.hpp"
#include "runtime/recorder.hpp"
#include "runtime/tuning/tuner.hpp"
#include "templates/plan.hpp"

namespace attnjit::runtime {

struct Settings {
  jit::Options jit;
  OnMiss on_miss = OnMiss::kBackground;
  size_t max_exact_modules = 2048;  // on each device
  std::filesystem::path record;
  bool tunes = false;  // unless the policy is `never`

  // Throws Error(kInvalidArgument) for a variable that makes no sense. The arguments, if given,
  // beat the environment.
  static Settings from_environment(const std::filesystem::path& cache_dir = {},
                                   std::optional<OnMiss> on_miss = std::nullopt);
};

struct Counters {
  jit::Counters jit;  // memory_hits includes kernels that were found loaded
  uint64_t calls = 0;
  uint64_t generic_launches = 0;
  uint64_t loaded_modules = 0;
  double seconds_waited = 0;
  uint64_t timed_launches = 0;
  uint64_t tiles_improved = 0;
  uint64_t kernels_tuning = 0;
};

// A call with nothing left to check or look up. It holds as long as its dispatcher does.
struct ReadyCall {
  struct Launch {
    const Module* module;
    templates::LaunchShape shape;
    uint32_t parameter;  // its number

    // Only while the kernel is being tuned. Launches with equal `work` should take equally long.
    Tuner::Entry* tuning = nullptr;
    uint64_t work = 0;
  };

  explicit ReadyCall(std::pmr::memory_resource* memory = std::pmr::get_default_resource())
      : launches(memory), part_ends(memory), arguments(memory) {}

  // Whether another kernel may now serve: an exact one for a generic one, or a faster tile.
  bool is_stale() const {
    return loader->revision() != revision || (stands_in && loader->arrivals() != arrivals);
  }

  const Device* device = nullptr;
  std::pmr::vector<Launch> launches;
  std::pmr::vector<size_t> part_ends;  // in `launches`, if the host computes products between them
  templates::MovableArguments arguments;
  size_t workspace_bytes = 0;
  int64_t size = 0;  // see kSizeFactor
  std::bitset<templates::kMaxTensors> outputs;

  size_t loaded_before = 0;  // how many of the kernels were found loaded
  bool stands_in = false;    // a generic kernel serves for an exact one
  const Loader* loader = nullptr;
  uint64_t arrivals = 0, revision = 0;  // the loader's, before the kernels were chosen
};

// Runs calls on any device: the C API without its types. Thread-safe. A forked child must
// neither use nor destroy its parent's.
class Dispatcher {
 public:
  explicit Dispatcher(Settings settings);
  ~Dispatcher();

  // As attnjit_prepare.
  void prepare(const Device& device, const templates::Problem& problem);

  // As attnjit_call_load.
  void load(const Device& device, const templates::Problem& problem);

  // The two halves of attnjit_run. The first launches nothing, and if all the kernels are loaded it
  // allocates only from `memory`. `part` is as in attnjit_call.
  ReadyCall get_ready(const Device& device, const templates::Problem& problem, void* workspace,
                      size_t workspace_bytes, std::pmr::memory_resource* memory);
  void launch(const ReadyCall& call, void* stream, size_t part);

  // As attnjit_compile.
  jit::Code compile(const jit::Request& request);

  Counters counters() const;
  jit::Jit& jit() { return jit_; }
  const Tuner* tuner() const { return tuner_.get(); }

 private:
  static constexpr size_t kMaxDevices = 128;  // of each platform

  Loader& loader_for(const Device& device, std::span<const templates::Variant> variants);
  void load(Loader& loader, const templates::Signature& call,
            std::span<const templates::Variant> variants, OnMiss policy);

  const Settings settings_;
  jit::Jit jit_;
  std::unique_ptr<Recorder> recorder_;  // null unless ATTNJIT_RECORD is set
  std::array<std::atomic<Loader*>, 2 * kMaxDevices> loaders_{};
  std::mutex adding_loader_;
  Background background_;
  std::atomic<int> loading_ = 0;  // callers
  std::unique_ptr<Tuner> tuner_;  // null if nothing is to be tuned

  // Every call writes these, so they share no cache line with what every call reads.
  alignas(64) std::atomic<uint64_t> calls_ = 0;
  std::atomic<uint64_t> loaded_hits_ = 0;
  std::atomic<uint64_t> generic_launches_ = 0;
  std::atomic<uint64_t> nanoseconds_waited_ = 0;
};

}  // namespace attnjit::runtime
