#pragma once

#include <cstddef>

#include "support/dynamic_library.hpp"

namespace attnjit::runtime {

// The functions that HIP and the CUDA driver have in the same form. Each returns 0 on success.
// Handles and device addresses are pointer-sized in both.
struct DriverApi {
  int (*mem_get_info)(size_t* free, size_t* total);
  int (*mem_alloc)(void** address, size_t bytes);
  int (*mem_free)(void* address);
  int (*copy_to_device)(void* to, const void* from, size_t bytes);
  int (*copy_to_host)(void* to, const void* from, size_t bytes);

  int (*stream_create)(void** stream, unsigned flags);
  int (*stream_destroy)(void* stream);
  int (*stream_synchronize)(void* stream);
  int (*exchange_capture_mode)(int* mode);

  int (*event_create)(void** event, unsigned flags);
  int (*event_destroy)(void* event);
  int (*event_record)(void* event, void* stream);
  int (*event_synchronize)(void* event);
  int (*event_elapsed)(float* milliseconds, void* start, void* stop);

  int (*module_load)(void** module, const void* image);
  int (*module_unload)(void* module);
  int (*module_function)(void** function, void* module, const char* name);
  int (*launch)(void* function, unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned block_x,
                unsigned block_y, unsigned block_z, unsigned shared_bytes, void* stream,
                void** parameters, void** extra);

  DynamicLibrary library;

  DriverApi(DynamicLibrary loaded, bool hip) : library(std::move(loaded)) {
    const auto bind = [&](auto& function, const char* hip_name, const char* cuda_name) {
      library.bind(function, hip ? hip_name : cuda_name);
    };
    bind(mem_get_info, "hipMemGetInfo", "cuMemGetInfo_v2");
    bind(mem_alloc, "hipMalloc", "cuMemAlloc_v2");
    bind(mem_free, "hipFree", "cuMemFree_v2");
    bind(copy_to_device, "hipMemcpyHtoD", "cuMemcpyHtoD_v2");
    bind(copy_to_host, "hipMemcpyDtoH", "cuMemcpyDtoH_v2");
    bind(stream_create, "hipStreamCreateWithFlags", "cuStreamCreate");
    bind(stream_destroy, "hipStreamDestroy", "cuStreamDestroy_v2");
    bind(stream_synchronize, "hipStreamSynchronize", "cuStreamSynchronize");
    bind(exchange_capture_mode, "hipThreadExchangeStreamCaptureMode",
         "cuThreadExchangeStreamCaptureMode");
    bind(event_create, "hipEventCreateWithFlags", "cuEventCreate");
    bind(event_destroy, "hipEventDestroy", "cuEventDestroy_v2");
    bind(event_record, "hipEventRecord", "cuEventRecord");
    bind(event_synchronize, "hipEventSynchronize", "cuEventSynchronize");
    bind(event_elapsed, "hipEventElapsedTime", "cuEventElapsedTime");
    bind(module_load, "hipModuleLoadData", "cuModuleLoadData");
    bind(module_unload, "hipModuleUnload", "cuModuleUnload");
    bind(module_function, "hipModuleGetFunction", "cuModuleGetFunction");
    bind(launch, "hipModuleLaunchKernel", "cuLaunchKernel");
  }
};

}  // namespace attnjit::runtime
