#pragma once

#include <cstddef>

#include "support/dynamic_library.hpp"

namespace attnjit::runtime {

// The functions that HIP and the CUDA driver have in the same form. Each returns 0 on success.
// Handles and device addresses are pointer-sized in both.
struct DriverApi {
  DynamicLibrary library;
  bool hip;

  DynamicLibrary::Symbol symbol(const char* hip_name, const char* cuda_name) const {
    return library[hip ? hip_name : cuda_name];
  }

  int (*mem_get_info)(size_t* free, size_t* total) = symbol("hipMemGetInfo", "cuMemGetInfo_v2");
  int (*mem_alloc)(void** address, size_t bytes) = symbol("hipMalloc", "cuMemAlloc_v2");
  int (*mem_free)(void* address) = symbol("hipFree", "cuMemFree_v2");
  int (*copy_to_device)(void* to, const void* from, size_t bytes) = symbol("hipMemcpyHtoD",
                                                                           "cuMemcpyHtoD_v2");
  int (*copy_to_host)(void* to, const void* from, size_t bytes) = symbol("hipMemcpyDtoH",
                                                                         "cuMemcpyDtoH_v2");

  int (*stream_create)(void** stream, unsigned flags) = symbol("hipStreamCreateWithFlags",
                                                               "cuStreamCreate");
  int (*stream_destroy)(void* stream) = symbol("hipStreamDestroy", "cuStreamDestroy_v2");
  int (*stream_synchronize)(void* stream) = symbol("hipStreamSynchronize", "cuStreamSynchronize");
  int (*stream_is_capturing)(void* stream, int* status) = symbol("hipStreamIsCapturing",
                                                                 "cuStreamIsCapturing");
  int (*exchange_capture_mode)(int* mode) = symbol("hipThreadExchangeStreamCaptureMode",
                                                   "cuThreadExchangeStreamCaptureMode");

  int (*event_create)(void** event, unsigned flags) = symbol("hipEventCreateWithFlags",
                                                             "cuEventCreate");
  int (*event_destroy)(void* event) = symbol("hipEventDestroy", "cuEventDestroy_v2");
  int (*event_record)(void* event, void* stream) = symbol("hipEventRecord", "cuEventRecord");
  int (*event_synchronize)(void* event) = symbol("hipEventSynchronize", "cuEventSynchronize");
  int (*event_elapsed)(float* milliseconds, void* start, void* stop) = symbol("hipEventElapsedTime",
                                                                              "cuEventElapsedTime");

  int (*module_load)(void** module, const void* image) = symbol("hipModuleLoadData",
                                                                "cuModuleLoadData");
  int (*module_unload)(void* module) = symbol("hipModuleUnload", "cuModuleUnload");
  int (*module_function)(void** function, void* module,
                         const char* name) = symbol("hipModuleGetFunction", "cuModuleGetFunction");
  int (*launch)(void* function, unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned block_x,
                unsigned block_y, unsigned block_z, unsigned shared_bytes, void* stream,
                void** parameters,
                void** extra) = symbol("hipModuleLaunchKernel", "cuLaunchKernel");
};

}  // namespace attnjit::runtime
