#pragma once

#include <atomic>

namespace attnjit::mocks {

struct Launch {
  const char* kernel;
  const char* code;  // empty unless the mock compiler made it
  const void* parameter;
  void* stream;
  int device;
  unsigned blocks_x, blocks_y, threads, shared_bytes;
};

// What a mock driver has seen, and how it is to misbehave. It has two GPUs, and runs no kernel.
struct DriverState {
  std::atomic<int> reject_loads;  // so many of the next modules
  std::atomic<int> fail_launches;
  std::atomic<bool> hold_loads;
  std::atomic<bool> capturing;  // some stream is being captured, in the global mode
  void (*observe)(const Launch*);
  double (*milliseconds)(const Launch*);  // a launch's made-up time; if negative, it is refused

  std::atomic<int> loads_held;
  std::atomic<int> loads;
  std::atomic<int> unloads;
  std::atomic<int> launches;
  std::atomic<int> early_starts;
  std::atomic<int> generic_forward_launches;
  std::atomic<int> exact_forward_launches;
  std::atomic<int> spoiled_captures;
  std::atomic<int> events_recorded;
  std::atomic<int> synchronizations;
  std::atomic<int> last_device;
  std::atomic<void*> last_stream;
  std::atomic<const char*> last_forward_kernel;
  std::atomic<unsigned> most_shared_bytes;
};

}  // namespace attnjit::mocks
