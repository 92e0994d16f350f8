#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "jit/toolchain.hpp"
#include "runtime/driver_api.hpp"
#include "support/error.hpp"
#include "templates/variant.hpp"

namespace attnjit::runtime {

class Driver;

// The driver found fault with a code object, rather than with the device or the call.
class RejectedCode : public Error {
 public:
  explicit RejectedCode(const std::string& message) : Error(ErrorCode::kCompiler, message) {}
};

// A driver's object, released when the handle goes.
using Handle = std::unique_ptr<void, std::function<void(void*)>>;

// One kernel, ready to launch. Destroy it only once no stream or graph can use it.
struct Module {
  std::vector<char> image;  // HIP keeps pointers into the bytes that it was given
  Handle module;
  void* function = nullptr;
  uint32_t dynamic_shared_bytes = 0;
  std::array<int, 2> box_lines{};  // as in templates::Resources
};

struct DeviceInfo {
  std::string name;  // "AMD Instinct MI300X"
  std::string arch;  // as the driver reports it: "gfx942:sramecc+:xnack-", "sm_90"
  size_t memory_bytes = 0;
  // On RDNA, HIP counts pairs of them. Such a pair has the four SIMDs that a tile counts on.
  int compute_units = 0;
};

// One GPU. Each function works from any thread, leaves the thread's current device as it was, and
// throws Error(kDevice) if the driver refuses. A null stream is the default stream.
class Device {
 public:
  Device(const Driver& driver, int ordinal, DeviceInfo info);

  const Driver& driver() const { return driver_; }
  int ordinal() const { return ordinal_; }
  const DeviceInfo& info() const { return info_; }

  // "AMD Instinct MI300X, 304 compute units". A partition of a GPU has the same name and fewer.
  const std::string& model() const { return model_; }

  // Throws Error(kUnsupported) for a GPU that is not in the table of targets.
  const templates::Target& target() const;

  size_t free_memory() const;
  Handle allocate(size_t bytes) const;  // get() is the device address

  // These return once the copy is complete.
  void upload(void* to_device, const void* from_host, size_t bytes) const;
  void download(void* to_host, const void* from_device, size_t bytes) const;

  Handle create_stream() const;
  void synchronize(void* stream = nullptr) const;

  // The device's time, in milliseconds, for the work that `enqueue` puts on the stream.
  double time(void* stream, const std::function<void()>& enqueue) const;

  // Safe while any stream is being captured into a graph. Throws RejectedCode, or
  // Error(kUnsupported) if the device has no room for the kernel. Neither harms the device.
  Module load(std::string_view code_object, const std::string& kernel,
              const templates::Variant& variant) const;

  // Makes the device current on this thread while it lives. Only needed around launches, and driver
  // calls of your own.
  class Scope {
   public:
    explicit Scope(const Device& device);
    ~Scope();
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;

   private:
    const Driver& driver_;
    int previous_;
  };

  // Launches a kernel of templates/. `argument` points at its only parameter. Allocates nothing.
  void launch(const Scope& current, const Module& module, const std::array<uint32_t, 3>& grid,
              uint32_t threads, const void* argument, void* stream) const;

  // Also true if the driver cannot tell.
  bool is_capturing(const Scope& current, void* stream) const;

  // Events that only serve for timing. None of these waits, or spoils another thread's capture.
  // record() says whether it succeeded, and elapsed() gives milliseconds once both have happened.
  Handle create_event() const;
  bool record(const Scope& current, const Handle& event, void* stream) const;
  std::optional<double> elapsed(const Handle& start, const Handle& stop) const;

 private:
  Handle own(void* object, int (*release)(void*)) const;

  const Driver& driver_;
  int ordinal_;
  DeviceInfo info_;
  std::string model_;
  const templates::Target* target_ = nullptr;
};

// The HIP runtime or the CUDA driver, loaded at run time. It lives as long as the process.
class Driver {
 public:
  // Loads the driver on first use. Throws Error(kDevice) if there is none, or it finds no GPU.
  static const Driver& get(jit::Platform platform);

  virtual ~Driver() = default;

  jit::Platform platform() const { return platform_; }
  const std::string& version() const { return version_; }  // "HIP 6.3.42134", "CUDA 13.0"
  int major_version() const { return major_version_; }
  std::span<const Device> devices() const { return devices_; }
  const Device& device(int ordinal) const;

 protected:
  friend class Device;
  static constexpr int kAlreadyCurrent = -1;

  Driver(jit::Platform platform, const DynamicLibrary& library)
      : platform_(platform), api_{library, platform == jit::Platform::kHip} {}

  // Makes a device current, and returns what leave() needs to undo that, or kAlreadyCurrent.
  virtual int enter(int ordinal) const = 0;
  virtual void leave(int previous) const noexcept = 0;
  virtual std::string describe(int status) const = 0;

  // These return the driver's status.
  virtual int prepare_function(void* function, uint32_t dynamic_shared_bytes) const = 0;
  virtual int launch(int ordinal, const Module& module, const std::array<uint32_t, 3>& grid,
                     uint32_t threads, void** parameters, void* stream) const;

  // For a failure that is not reported. The host must not find it as its thread's last error.
  virtual void forget_error() const noexcept {}

  // Throws unless `status` is success.
  void check(int status, std::string_view action) const;

  jit::Platform platform_;
  DriverApi api_;
  std::string version_;
  int major_version_ = 0;
  std::vector<Device> devices_;
};

std::unique_ptr<Driver> open_hip_driver();
std::unique_ptr<Driver> open_cuda_driver();

// The GPUs of both platforms, AMD first. Empty if there is no driver.
std::vector<const Device*> all_devices();

}  // namespace attnjit::runtime
