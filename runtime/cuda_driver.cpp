#include <atomic>
#include <cstring>

#include "runtime/driver.hpp"
#include "templates/device/tensor_map.hpp"
#include "templates/plan.hpp"

namespace attnjit::runtime {
namespace {

// Values of CUdevice_attribute and CUfunction_attribute.
constexpr int kMultiprocessorCount = 16;
constexpr int kComputeCapabilityMajor = 75;
constexpr int kComputeCapabilityMinor = 76;
constexpr int kMaxDynamicSharedBytes = 8;

// CUlaunchAttribute, set to programmatic stream serialization: the kernel may start before the one
// in front of it has ended, and waits for that itself. See await_earlier_kernels().
struct alignas(8) EarlyStart {
  int id = 6, padding = 0, allowed = 1;
  char rest_of_value[60] = {};
};
constexpr EarlyStart kEarlyStart;

// CUlaunchConfig.
struct LaunchConfig {
  std::array<uint32_t, 3> grid, block;
  uint32_t shared_bytes;
  void* stream;
  const EarlyStart* attributes;
  unsigned attribute_count;
};
static_assert(sizeof(EarlyStart) == 72 && sizeof(LaunchConfig) == 56);

// The first driver whose graphs can hold an early start.
constexpr int kFirstVersionWithEarlyStarts = 12030;

// The first driver with tensor maps.
constexpr int kFirstVersionWithMaps = 12000;

// Works in each device's primary context, which is the one that the CUDA runtime and PyTorch use.
class CudaDriver final : public Driver {
 public:
  CudaDriver() : Driver(jit::Platform::kCuda, {"libcuda.so.1", ErrorCode::kDevice}) {
    int (*init)(unsigned) = api_.library["cuInit"];
    int (*get_version)(int*) = api_.library["cuDriverGetVersion"];
    int (*get_count)(int*) = api_.library["cuDeviceGetCount"];

    int number = 0;
    get_version(&number);
    major_version_ = number / 1000;
    version_ = fmt::format("CUDA {}.{}", major_version_, number % 1000 / 10);
    if (number >= kFirstVersionWithEarlyStarts)
      launch_with_config_ = api_.library["cuLaunchKernelEx"];
    if (number >= kFirstVersionWithMaps) encode_map_ = api_.library["cuTensorMapEncodeTiled"];

    int count = 0;
    check(init(0), "find an NVIDIA GPU");
    check(get_count(&count), "count the GPUs");
    if (count == 0) fail(ErrorCode::kDevice, "{} finds no NVIDIA GPU", version_);
    contexts_ = std::vector<std::atomic<void*>>(count);
    for (int ordinal = 0; ordinal < count; ++ordinal) add_device(ordinal);
  }

 private:
  void add_device(int ordinal) {
    int (*get_device)(int*, int) = api_.library["cuDeviceGet"];
    int (*get_name)(char*, int, int) = api_.library["cuDeviceGetName"];
    int (*get_memory)(size_t*, int) = api_.library["cuDeviceTotalMem_v2"];
    int (*get_attribute)(int*, int, int) = api_.library["cuDeviceGetAttribute"];

    constexpr std::string_view kAction = "describe a GPU";
    int& handle = handles_.emplace_back();
    check(get_device(&handle, ordinal), kAction);
    const auto attribute = [&](int which) {
      int value = 0;
      check(get_attribute(&value, which, handle), kAction);
      return value;
    };
    char name[256] = {};
    size_t memory_bytes = 0;
    check(get_name(name, sizeof name - 1, handle), kAction);
    check(get_memory(&memory_bytes, handle), kAction);
    const int major = attribute(kComputeCapabilityMajor);
    const std::string arch = fmt::format("sm_{}{}", major, attribute(kComputeCapabilityMinor));
    starts_early_.push_back(major >= 9 && launch_with_config_ != nullptr);
    devices_.emplace_back(*this, ordinal,
                          DeviceInfo{name, arch, memory_bytes, attribute(kMultiprocessorCount)});
  }

  int enter(int ordinal) const override {
    // A context takes GPU memory, so only the devices in use get one.
    void* context = contexts_[ordinal].load(std::memory_order_acquire);
    if (context == nullptr) {
      check(retain_context_(&context, handles_[ordinal]), "open the GPU");
      contexts_[ordinal].store(context, std::memory_order_release);
    }
    void* current = nullptr;
    check(current_context_(&current), "read the current context");
    if (current == context) return kAlreadyCurrent;
    check(push_context_(context), "select the GPU");
    return 0;
  }

  void leave(int) const noexcept override {
    void* popped = nullptr;
    pop_context_(&popped);
  }

  // Without this, a launch may use 48 KiB at most, its static shared memory included.
  int prepare_function(void* function, uint32_t dynamic_shared_bytes) const override {
    if (dynamic_shared_bytes == 0) return 0;
    return set_function_attribute_(function, kMaxDynamicSharedBytes,
                                   static_cast<int>(dynamic_shared_bytes));
  }

  // Replaces a plan's description by the driver's encoding. Past the tensor's ends lie zeros.
  int encode_map(std::byte* map, int box_lines) const {
    constexpr int kUint16 = 1, kNotInterleaved = 0, kSwizzle128 = 3, kPromote128 = 2, kZeros = 0;
    constexpr int kNotSupported = 801;
    if (encode_map_ == nullptr) return kNotSupported;
    kernels::TensorMap tensor;
    std::memcpy(&tensor, map, sizeof tensor);
    const int box[] = {kernels::kBoxLineElements, box_lines, 1, 1}, steps[] = {1, 1, 1, 1};
    return encode_map_(map, kUint16, std::size(box), tensor.data, tensor.extents, tensor.strides,
                       box, steps, kNotInterleaved, kSwizzle128, kPromote128, kZeros);
  }

  int launch(int ordinal, const Module& module, const std::array<uint32_t, 3>& grid,
             uint32_t threads, void** parameters, void* stream) const override {
    alignas(64) std::array<std::byte, templates::kMaxParameterBytes> encoded;
    void* own_parameters[] = {encoded.data()};
    if (module.box_lines[0] != 0) {
      std::memcpy(encoded.data(), parameters[0], encoded.size());
      parameters = own_parameters;
    }
    for (size_t i = 0; i < module.box_lines.size() && module.box_lines[i] != 0; ++i) {
      const int status = encode_map(&encoded[i * kernels::kMapBytes], module.box_lines[i]);
      if (status != 0) return status;
    }
    if (!starts_early_[ordinal]) {
      return Driver::launch(ordinal, module, grid, threads, parameters, stream);
    }
    const LaunchConfig config{grid,   {threads, 1, 1}, module.dynamic_shared_bytes,
                              stream, &kEarlyStart,    1};
    return launch_with_config_(&config, module.function, parameters, nullptr);
  }

  std::string describe(int status) const override {
    const char* name = nullptr;
    error_name_(status, &name);
    return fmt::format("{} ({})", name != nullptr ? name : "unknown error", status);
  }

  int (*error_name_)(int, const char**) = api_.library["cuGetErrorName"];
  int (*retain_context_)(void**, int) = api_.library["cuDevicePrimaryCtxRetain"];
  int (*current_context_)(void**) = api_.library["cuCtxGetCurrent"];
  int (*push_context_)(void*) = api_.library["cuCtxPushCurrent_v2"];
  int (*pop_context_)(void**) = api_.library["cuCtxPopCurrent_v2"];
  int (*set_function_attribute_)(void*, int, int) = api_.library["cuFuncSetAttribute"];
  int (*launch_with_config_)(const LaunchConfig*, void*, void**, void**) = nullptr;
  int (*encode_map_)(void* map, int type, unsigned rank, void* data, const kernels::Offset* extents,
                     const kernels::Offset* strides, const int* box, const int* steps,
                     int interleave, int swizzle, int promotion, int fill) = nullptr;

  std::vector<int> handles_;
  std::vector<bool> starts_early_;
  mutable std::vector<std::atomic<void*>> contexts_;
};

}  // namespace

std::unique_ptr<Driver> open_cuda_driver() { return std::make_unique<CudaDriver>(); }

}  // namespace attnjit::runtime
