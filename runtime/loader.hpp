#pragma once

#include <atomic>
#include <chrono>
#include <list>
#include <mutex>
#include <optional>
#include <span>

#include "jit/jit.hpp"
#include "runtime/background.hpp"
#include "runtime/driver.hpp"
#include "runtime/requests.hpp"
#include "runtime/variant_table.hpp"

namespace attnjit::runtime {

enum class OnMiss { kBackground, kBlock, kNever };

struct Kernel {
  templates::Variant variant;  // as compiled: with its tuned tile, and maybe generic
  Module module;
};

bool spills_more(std::string_view code_object, const Kernel& than);

// The kernels that are loaded on one device, and the miss policy that gets more.
//
// A kernel is never unloaded before the loader goes: a graph that holds it can be replayed at any
// time without our knowing. Instead, past `max_exact` exact kernels, generic ones serve new
// lengths.
class Loader {
 public:
  // `version` is empty, unless the node borrows one.
  Loader(const Device& device, std::string version, jit::Jit& jit, Background& background,
         size_t max_exact);

  // The kernel that serves the variant now, if one is loaded. Takes no lock, allocates nothing.
  const Kernel* find(const templates::Variant& variant);

  // Makes find() succeed for each variant. Compiles, where it must wait for several, run at once.
  void load(std::span<const templates::Variant> variants, OnMiss policy);

  // Loads the code of another tile for a variant whose own kernel is loaded. Throws as
  // Device::load(). After serve(), find() gives it.
  const Kernel& load_tile(const templates::Variant& variant, const templates::Tile& tile,
                          const jit::Code& code);
  void serve(const templates::Variant& variant, const Kernel& kernel, const jit::Code& code);

  // Grows when calls that are ready should be made ready again, as after serve().
  uint64_t revision() const { return revision_.load(std::memory_order_acquire); }
  void revise() { ++revision_; }

  bool has_compiler() const { return has_compiler_; }
  const Device& device() const { return device_; }
  const std::string& version() const { return version_; }
  size_t loaded_modules() const { return loaded_modules_; }

  // Grows after find() has begun to give an exact kernel in place of a generic one.
  uint64_t arrivals() const { return arrivals_.load(std::memory_order_acquire); }

  std::unique_ptr<Loader> older;  // the device's loader of another version

 private:
  using Clock = std::chrono::steady_clock;

  struct Slot {
    std::atomic<const Kernel*> serving = nullptr;  // one of `own`, or a generic variant's for now
    std::mutex loading;                            // guards the rest
    std::list<Kernel> own;                         // each with another tile
    std::optional<Error> failure;  // of the last compile, which is the answer until `next_compile`
    Clock::time_point next_compile;
  };

  bool full() const;
  Resolved tuned(jit::Jit& jit, const templates::Variant& variant) const;
  const Kernel* find_own(const templates::Variant& variant);

  bool load_without_waiting(const templates::Variant& variant, OnMiss policy);
  void load_waiting(const templates::Variant& variant, OnMiss policy);
  void stand_in(const templates::Variant& exact, const Kernel& generic, bool compile_later);
  std::string try_exact(jit::Jit& jit, const templates::Variant& exact);

  const Kernel* load_cached(const templates::Variant& variant, OnMiss policy);
  const Kernel* load_compiled(jit::Jit& jit, const templates::Variant& variant);
  const Kernel* compile_and_install(jit::Jit& jit, const templates::Variant& variant);
  const Kernel* install_or_replace(jit::Jit& jit, const templates::Variant& variant,
                                   const Resolved& resolved, jit::Code code);
  void bring_tuned_tile(const templates::Variant& variant, const Resolved& tuned);
  const Kernel* install(const templates::Variant& variant, const Resolved& resolved,
                        const jit::Code& code);

  void warn_once(std::string_view cause);

  const Device& device_;
  const std::string version_;
  jit::Jit& jit_;
  Background& background_;
  const size_t max_exact_;
  const bool has_compiler_;
  VariantTable<Slot> slots_;
  std::atomic<size_t> loaded_modules_ = 0;
  std::atomic<size_t> exact_modules_ = 0;
  std::atomic<uint64_t> arrivals_ = 0;
  std::atomic<uint64_t> revision_ = 0;
  std::atomic<bool> warned_ = false;
};

}  // namespace attnjit::runtime
