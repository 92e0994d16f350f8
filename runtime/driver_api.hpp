#pragma once

#include <cstddef>

#include "support/dynamic_library.hpp"

namespace attnjit::runtime {

// The functions that HIP and the CUDA driver have in the same form. Each returns 0 on success.
// Handles and device addresses are pointer-sized in both.
struct DriverApi {
  DynamicLibrary library;
  bool hip;

  DynamicLibrary::Symbol either(const char* hip_name, const char* cuda_name) const {
    return library[hip ? hip_name : cuda_name];
  }

  int (*mem_get_info)(size_t* free, size_t* total) = either("hipMemGetInfo", "cuMemGetInfo_v2");
  int (*mem_alloc)(void** address, size_t bytes) = either("hipMalloc", "cuMemAlloc_v2");
  int (*mem_free)(void* address) = either("hipFree", "cuMemFree_v2");
  int (*copy_to_device)(void* to, const void* from, size_t bytes) = either("hipMemcpyHtoD",
                                                                           "cuMemcpyHtoD_v2");
  int (*copy_to_host)(void* to, const void* from, size_t bytes) = either("hipMemcpyDtoH",
                                                                         "cuMemcpyDtoH_v2");

  int (*stream_create)(void** stream, unsigned flags) = either("hipStreamCreateWithFlags",
                                                               "cuStreamCreate");
  int (*stream_destroy)(void* stream) = either("hipStreamDestroy", "cuStreamDestroy_v2");
  int (*stream_synchronize)(void* stream) = either("hipStreamSynchronize", "cuStreamSynchronize");
  int (*exchange_capture_mode)(int* mode) = either("hipThreadExchangeStreamCaptureMode",
                                                   "cuThreadExchangeStreamCaptureMode");

  int (*event_create)(void** event, unsigned flags) = either("hipEventCreateWithFlags",
                                                             "cuEventCreate");
  int (*event_destroy)(void* event) = either("hipEventDestroy", "cuEventDestroy_v2");
  int (*event_record)(void* event, void* stream) = either("hipEventRecord", "cuEventRecord");
  int (*event_synchronize)(void* event) = either("hipEventSynchronize", "cuEventSynchronize");
  int (*event_elapsed)(float* milliseconds, void* start, void* stop) = either("hipEventElapsedTime",
                                                                              "cuEventElapsedTime");

  int (*module_load)(void** module, const void* image) = either("hipModuleLoadData",
                                                                "cuModuleLoadData");
  int (*module_unload)(void* module) = either("hipModuleUnload", "cuModuleUnload");
  int (*module_function)(void** function, void* module,
                         const char* name) = either("hipModuleGetFunction", "cuModuleGetFunction");
  int (*launch)(void* function, unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned block_x,
                unsigned block_y, unsigned block_z, unsigned shared_bytes, void* stream,
                void** parameters,
                void** extra) = either("hipModuleLaunchKernel", "cuLaunchKernel");
};

}  // namespace attnjit::runtime
