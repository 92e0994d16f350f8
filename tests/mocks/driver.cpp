// The HIP runtime and the CUDA driver in one, for tests. It refuses what the real ones refuse: a
// launch on another device than the module's, with no context, of an unloaded module, with an empty
// grid, or with more shared memory than the function was allowed. A file named "version" beside it
// sets HIP's version, unless $MOCK_LOADED_VERSION does, which workers do not get. An AMD GPU has
// $MOCK_COMPUTE_UNITS compute units, or does not say.
//
// A launch takes 1 ms by its events, or half that if $MOCK_FAST is in the kernel's name, and ever
// longer if $MOCK_SLOWING is. A forward kernel copies $MOCK_COPY bytes from v to out, which is
// attention on one key, unless $MOCK_IDLE is in its name.
//
// An event happens only once the host has waited for some stream or event. So tuning in a job gets
// no times, and compiles nothing, unless a test does that.

#include "driver.hpp"

#include <dlfcn.h>
#include <unistd.h>

#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <string>

#include "templates/device/tensor_map.hpp"
#include "templates/ops/attention/attention.hpp"

namespace {

constexpr int kInvalidValue = 1, kInvalidImage = 200, kNoContext = 201, kInvalidHandle = 400,
              kNotFound = 500, kNotReady = 600, kLaunchFailure = 719, kCaptureUnsupported = 900;
constexpr int kDevices = 2;
constexpr int kRelaxedCapture = 2;

// Serves as its one function too. Never freed, so that a use after unloading can be reported.
struct Module {
  int device;
  std::string text;  // empty for a real code object
  Module* older;
  std::string kernel;
  bool forward = false;
  bool generic = false;
  int microseconds = 0;
  double slowing = 1;
  size_t copied_bytes = 0;
  unsigned allowed_shared_bytes = 48 << 10;
  std::atomic<bool> loaded = true;
};

struct Event {
  double microseconds = 0;
  int synchronizations = 0;  // before it was recorded
};

attnjit::mocks::DriverState state;
std::atomic<Module*> newest_module;
int contexts[kDevices];

// HIP's threads start on device 0, and CUDA's with no context.
thread_local int hip_device = 0;
thread_local int* context_stack[8];
thread_local int context_depth = 0;
thread_local int capture_mode = 0;
thread_local double microseconds = 0;

int cuda_device() {
  const int* context = context_stack[context_depth];
  return context != nullptr ? static_cast<int>(context - contexts) : -1;
}

bool take_one(std::atomic<int>& count) { return count > 0 && count.fetch_sub(1) > 0; }

bool spoils_capture() {
  const bool spoils = state.capturing && capture_mode != kRelaxedCapture;
  state.spoiled_captures += spoils;
  return spoils;
}

int load(int device, Module** module, const char* image) {
  if (device < 0) return kNoContext;
  if (spoils_capture()) return kCaptureUnsupported;
  if (state.hold_loads) ++state.loads_held;
  while (state.hold_loads) usleep(1000);
  const bool mock = std::memcmp(image, "MOCK", 4) == 0;
  if (take_one(state.reject_loads) || (!mock && std::memcmp(image, "\177ELF", 4) != 0)) {
    return kInvalidImage;
  }
  *module = new Module{device, mock ? image : ""};
  (*module)->older = newest_module.exchange(*module);
  ++state.loads;
  return 0;
}

int unload(Module* module) {
  module->loaded = false;
  ++state.unloads;
  return 0;
}

int get_function(Module** function, Module* module, const char* name) {
  if (!module->text.empty() && module->text.find(name) == std::string::npos) return kNotFound;
  module->kernel = name;
  module->forward = module->kernel.starts_with("attnjit_forward_bf16");
  module->generic = module->kernel.find("_generic") != std::string::npos;
  const auto named_by = [&](const char* variable) {
    const char* part = std::getenv(variable);
    return part != nullptr && std::strstr(name, part) != nullptr;
  };
  module->microseconds = named_by("MOCK_FAST") ? 500 : 1000;
  module->slowing = named_by("MOCK_SLOWING") ? 1.02 : 1;
  const char* bytes = std::getenv("MOCK_COPY");
  if (bytes != nullptr && module->forward && !named_by("MOCK_IDLE")) {
    module->copied_bytes = std::stoul(bytes);
  }
  *function = module;
  return 0;
}

int launch(int device, const Module* function, unsigned blocks_x, unsigned blocks_y,
           unsigned threads, unsigned shared_bytes, void* stream, void** parameters) {
  if (!function->loaded || function->device != device) return kInvalidHandle;
  if (blocks_x == 0 || blocks_y == 0 || blocks_y > 65535 || threads == 0 || threads > 1024 ||
      shared_bytes > function->allowed_shared_bytes) {
    return kInvalidValue;
  }
  if (take_one(state.fail_launches)) return kLaunchFailure;
  const attnjit::mocks::Launch launch{function->kernel.c_str(),
                                      function->text.c_str(),
                                      parameters[0],
                                      stream,
                                      device,
                                      blocks_x,
                                      blocks_y,
                                      threads,
                                      shared_bytes};
  const double time =
      state.milliseconds != nullptr ? 1000 * state.milliseconds(&launch) : function->microseconds;
  if (time < 0) return kInvalidValue;
  microseconds += time * std::pow(function->slowing, state.launches++);
  if (function->copied_bytes != 0) {
    const auto* args = static_cast<const attnjit::templates::attention::Args*>(parameters[0]);
    std::memcpy(args->out.data, args->v.data, function->copied_bytes);
  }
  state.last_device = device;
  state.last_stream = stream;
  if (state.observe != nullptr) state.observe(&launch);
  if (shared_bytes > state.most_shared_bytes) state.most_shared_bytes = shared_bytes;
  if (function->forward) {
    ++(function->generic ? state.generic_forward_launches : state.exact_forward_launches);
    state.last_forward_kernel = function->kernel.c_str();
  }
  return 0;
}

template <typename T, typename U>
int give(T* result, U value) {
  *result = value;
  return 0;
}

int copy(void* to, const void* from, size_t bytes) {
  std::memcpy(to, from, bytes);
  return 0;
}

int record(Event* event) {
  ++state.events_recorded;
  return spoils_capture() ? kCaptureUnsupported
                          : give(event, Event{microseconds, state.synchronizations});
}

int elapsed(int device, float* milliseconds, const Event& start, const Event& stop) {
  if (device < 0) return kNoContext;
  if (spoils_capture()) return kCaptureUnsupported;
  if (stop.synchronizations == state.synchronizations) return kNotReady;
  return give(milliseconds, static_cast<float>((stop.microseconds - start.microseconds) / 1000));
}

int exchange_capture_mode(int* mode) {
  std::swap(*mode, capture_mode);
  return 0;
}

}  // namespace

// Defines a function under its HIP name and its CUDA name.
#define BOTH(hip_name, cuda_name, parameters, result)               \
  int hip_name parameters {                                         \
    [[maybe_unused]] const auto device = [] { return hip_device; }; \
    return result;                                                  \
  }                                                                 \
  int cuda_name parameters {                                        \
    [[maybe_unused]] const auto device = cuda_device;               \
    return result;                                                  \
  }

extern "C" {

attnjit::mocks::DriverState* mock_state() { return &state; }
void mock_observe(void (*observe)(const attnjit::mocks::Launch*)) { state.observe = observe; }

// clang-format off
BOTH(hipGetDeviceCount, cuDeviceGetCount, (int* count), give(count, kDevices))
BOTH(hipMemGetInfo, cuMemGetInfo_v2, (size_t* free, size_t* total), give(free, *total = 1 << 30))
BOTH(hipMalloc, cuMemAlloc_v2, (void** to, size_t bytes), give(to, std::malloc(bytes)))
BOTH(hipFree, cuMemFree_v2, (void* address), (std::free(address), 0))
BOTH(hipMemcpyHtoD, cuMemcpyHtoD_v2, (void* to, const void* from, size_t n), copy(to, from, n))
BOTH(hipMemcpyDtoH, cuMemcpyDtoH_v2, (void* to, const void* from, size_t n), copy(to, from, n))
BOTH(hipStreamCreateWithFlags, cuStreamCreate, (void** stream, unsigned), give(stream, &state))
BOTH(hipStreamDestroy, cuStreamDestroy_v2, (void*), 0)
BOTH(hipStreamSynchronize, cuStreamSynchronize, (void*), (++state.synchronizations, 0))
BOTH(hipStreamIsCapturing, cuStreamIsCapturing, (void*, int* status), give(status, +state.capturing))
BOTH(hipThreadExchangeStreamCaptureMode, cuThreadExchangeStreamCaptureMode, (int* mode),
     exchange_capture_mode(mode))
BOTH(hipEventCreateWithFlags, cuEventCreate, (Event** event, unsigned), give(event, new Event))
BOTH(hipEventDestroy, cuEventDestroy_v2, (Event* event), (delete event, 0))
BOTH(hipEventRecord, cuEventRecord, (Event* event, void*), record(event))
BOTH(hipEventSynchronize, cuEventSynchronize, (void*), (++state.synchronizations, 0))
BOTH(hipEventElapsedTime, cuEventElapsedTime, (float* time, const Event* start, const Event* stop),
     elapsed(device(), time, *start, *stop))
BOTH(hipModuleLoadData, cuModuleLoadData, (Module** module, const char* image),
     load(device(), module, image))
BOTH(hipModuleUnload, cuModuleUnload, (Module* module), unload(module))
BOTH(hipModuleGetFunction, cuModuleGetFunction, (Module** to, Module* module, const char* name),
     get_function(to, module, name))
BOTH(hipModuleLaunchKernel, cuLaunchKernel,
     (Module* function, unsigned x, unsigned y, unsigned, unsigned threads, unsigned, unsigned,
      unsigned shared_bytes, void* stream, void** parameters, void**),
     launch(device(), function, x, y, threads, shared_bytes, stream, parameters))
// clang-format on

int hipRuntimeGetVersion(int* version) {
  if (const char* own = std::getenv("MOCK_LOADED_VERSION")) return give(version, std::stoi(own));
  Dl_info info;
  dladdr(&state, &info);
  const std::string self = info.dli_fname;
  std::FILE* file = std::fopen((self.substr(0, self.rfind('/')) + "/version").c_str(), "r");
  if (file == nullptr) return give(version, 60400001);
  const int status = std::fscanf(file, "%d", version) == 1 ? 0 : kInvalidValue;
  std::fclose(file);
  return status;
}

int hipGetDevicePropertiesR0600(char* properties, int device) {
  std::strcpy(properties, "Mock AMD GPU");
  if (const char* units = std::getenv("MOCK_COMPUTE_UNITS")) {
    const int count = std::stoi(units);
    std::memcpy(properties + 388, &count, sizeof count);
  }
  std::strcpy(properties + 1160, device == 0 ? "gfx942:sramecc+:xnack-" : "gfx1100");
  return 0;
}

int hipGetDevice(int* device) { return give(device, hip_device); }
int hipSetDevice(int device) { return give(&hip_device, device); }
int hipGetLastError() { return 0; }
const char* hipGetErrorName(int) { return "hipErrorMock"; }

int cuInit(unsigned) { return 0; }
int cuDriverGetVersion(int* version) { return give(version, 13000); }
int cuGetErrorName(int, const char** name) { return give(name, "CUDA_ERROR_MOCK"); }
int cuDeviceGet(int* device, int ordinal) { return give(device, ordinal); }
int cuDeviceGetName(char* name, int, int) { return copy(name, "Mock NVIDIA GPU", 16); }
int cuDeviceTotalMem_v2(size_t* bytes, int) { return give(bytes, size_t{1} << 30); }

// Device 0 is sm_90, and device 1 is sm_70, which attnjit does not support.
int cuDeviceGetAttribute(int* value, int attribute, int device) {
  return give(value, attribute == 75 ? 9 - 2 * device : attribute == 76 ? 0 : 132);
}

int cuDevicePrimaryCtxRetain(int** context, int device) { return give(context, &contexts[device]); }
int cuCtxGetCurrent(int** context) { return give(context, context_stack[context_depth]); }
int cuCtxSetCurrent(int* context) { return give(&context_stack[context_depth], context); }
int cuCtxPushCurrent_v2(int* context) { return give(&context_stack[++context_depth], context); }
int cuCtxPopCurrent_v2(int** context) { return give(context, context_stack[context_depth--]); }

struct LaunchAttribute {
  int id;
  alignas(8) int value;
};
struct LaunchConfig {
  unsigned grid[3], block[3], shared_bytes;
  void* stream;
  const LaunchAttribute* attributes;
  unsigned attribute_count;
};

int cuLaunchKernelEx(const LaunchConfig* config, Module* function, void** parameters, void**) {
  state.early_starts +=
      config->attribute_count == 1 && config->attributes->id == 6 && config->attributes->value == 1;
  return launch(cuda_device(), function, config->grid[0], config->grid[1], config->block[0],
                config->shared_bytes, config->stream, parameters);
}

// Its encoding is the description that the simulator reads.
int cuTensorMapEncodeTiled(void* map, int, unsigned rank, void* data, const long long* extents,
                           const long long* strides, const int* box, const int*, int, int, int,
                           int) {
  bool valid = rank == 4 && reinterpret_cast<uintptr_t>(map) % 64 == 0 &&
               reinterpret_cast<uintptr_t>(data) % 16 == 0;
  attnjit::kernels::TensorMap tensor{data};
  for (unsigned i = 0; valid && i < rank; ++i) {
    tensor.extents[i] = extents[i];
    valid = extents[i] > 0 && extents[i] <= 1LL << 32 && box[i] > 0 && box[i] <= 256;
    if (i == 0) continue;
    const long long stride = tensor.strides[i - 1] = strides[i - 1];
    valid = valid && stride >= 0 && stride < 1LL << 40 && stride % 16 == 0;
  }
  return valid ? copy(map, &tensor, sizeof tensor) : kInvalidValue;
}

int cuFuncSetAttribute(Module* function, int attribute, int value) {
  return attribute == 8 ? give(&function->allowed_shared_bytes, value) : kInvalidValue;
}
}
