#include <cstddef>

#include "jit/loader.hpp"
#include "runtime/driver.hpp"

namespace attnjit::runtime {
namespace {

// The fields that we read of hipDeviceProp_tR0600, whose layout ROCm 6 and 7 share.
struct alignas(8) Properties {
  char name[256];
  char before_memory[32];
  size_t memory_bytes;
  char before_compute_units[92];
  int compute_units;
  char before_arch[768];
  char arch[256];
  char rest[56];
};
static_assert(sizeof(Properties) == 1472 && offsetof(Properties, arch) == 1160);

class HipDriver final : public Driver {
 public:
  HipDriver(const DynamicLibrary& library, std::string version)
      : Driver(jit::Platform::kHip, library) {
    version_ = std::move(version);
    int (*get_count)(int*) = api_.library["hipGetDeviceCount"];
    int (*get_properties)(Properties*, int) = api_.library["hipGetDevicePropertiesR0600"];

    int count = 0;
    check(get_count(&count), "find an AMD GPU");
    if (count == 0) fail(ErrorCode::kDevice, "{} finds no AMD GPU", version_);
    for (int ordinal = 0; ordinal < count; ++ordinal) {
      Properties properties{};
      check(get_properties(&properties, ordinal), "describe a GPU");
      devices_.emplace_back(*this, ordinal,
                            DeviceInfo{properties.name, properties.arch, properties.memory_bytes,
                                       properties.compute_units});
    }
  }

 private:
  int enter(int ordinal) const override {
    int current = 0;
    check(get_device_(&current), "read the current GPU");
    if (current == ordinal) return kAlreadyCurrent;
    check(set_device_(ordinal), "select the GPU");
    return current;
  }

  void leave(int previous) const noexcept override { set_device_(previous); }

  // AMD kernels may use all of the LDS without asking.
  int prepare_function(void*, uint32_t) const override { return 0; }

  void forget_error() const noexcept override { take_last_error_(); }

  std::string describe(int status) const override {
    forget_error();
    return fmt::format("{} ({})", error_name_(status), status);
  }

  int (*get_device_)(int*) = api_.library["hipGetDevice"];
  int (*set_device_)(int) = api_.library["hipSetDevice"];
  const char* (*error_name_)(int) = api_.library["hipGetErrorName"];
  int (*take_last_error_)() = api_.library["hipGetLastError"];
};

}  // namespace

std::unique_ptr<Driver> open_hip_driver() try {
  const jit::Toolchain toolchain = jit::find_toolchain(jit::Platform::kHip);
  if (toolchain.runtime.empty()) fail(ErrorCode::kDevice, "{}", toolchain.problem);
  const DynamicLibrary library = jit::load_hip_runtime(toolchain, ErrorCode::kDevice);
  return std::make_unique<HipDriver>(library, jit::query_version(toolchain));
} catch (const Error& error) {
  fail(ErrorCode::kDevice, "{}", error.what());
}

}  // namespace attnjit::runtime
