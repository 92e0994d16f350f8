// Device memory for the example. Your program has hipMalloc or cudaMalloc for this; the example
// loads whichever driver is present, so that it builds with neither SDK.
#pragma once

#include <dlfcn.h>
#include <dlpack/dlpack.h>

#include <cstdlib>
#include <stdexcept>
#include <string>

class Gpu {
 public:
  Gpu() {
    if (!open_cuda() && !open_hip()) throw std::runtime_error("found no AMD or NVIDIA GPU");
  }

  DLDevice device() const { return {hip_ ? kDLROCM : kDLCUDA, 0}; }

  // The memory lasts as long as the process.
  void* allocate(size_t bytes) const {
    void* address = nullptr;
    call(hip_ ? "hipMalloc" : "cuMemAlloc_v2", &address, bytes > 0 ? bytes : 1);
    return address;
  }

  void upload(void* to, const void* from, size_t bytes) const {
    call(hip_ ? "hipMemcpyHtoD" : "cuMemcpyHtoD_v2", to, from, bytes);
  }

  // Waits for the default stream first.
  void download(void* to, const void* from, size_t bytes) const {
    call(hip_ ? "hipMemcpyDtoH" : "cuMemcpyDtoH_v2", to, from, bytes);
  }

 private:
  template <typename... Args>
  int try_call(const char* name, Args... args) const {
    void* function = dlsym(library_, name);
    return function != nullptr ? reinterpret_cast<int (*)(Args...)>(function)(args...) : -1;
  }

  template <typename... Args>
  void call(const char* name, Args... args) const {
    if (const int status = try_call(name, args...)) {
      throw std::runtime_error(name + (" failed with error " + std::to_string(status)));
    }
  }

  bool open_cuda() {
    library_ = dlopen("libcuda.so.1", RTLD_LAZY);
    if (library_ == nullptr || try_call("cuInit", 0U) != 0) return false;
    void* context = nullptr;
    call("cuDevicePrimaryCtxRetain", &context, 0);
    call("cuCtxSetCurrent", context);
    return true;
  }

  bool open_hip() {
    hip_ = true;
    const char* prefix = std::getenv("ATTNJIT_ROCM_PATH");
    for (const std::string& folder :
         {prefix != nullptr ? std::string(prefix) + "/lib/" : "", std::string("/opt/rocm/lib/")}) {
      for (const char* name : {"libamdhip64.so.7", "libamdhip64.so.6"}) {
        library_ = dlopen((folder + name).c_str(), RTLD_LAZY);
        int count = 0;
        if (library_ != nullptr) return try_call("hipGetDeviceCount", &count) == 0 && count > 0;
      }
    }
    return false;
  }

  void* library_ = nullptr;
  bool hip_ = false;
};
