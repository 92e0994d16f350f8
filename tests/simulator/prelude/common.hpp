// Comes before every kernel that is built for the host.
#pragma once

#include "machine.hpp"

#define ATTNJIT_SIMULATOR
#define DEVICE inline
#define EXPORTED_KERNEL(threads)                                                               \
  extern "C" __attribute__((visibility("default"))) const unsigned declared_threads = threads; \
  extern "C" __attribute__((visibility("default"))) void

namespace sim = attnjit::simulator;
