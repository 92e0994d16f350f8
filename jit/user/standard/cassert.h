#pragma once

// NVRTC has it built in.
#if defined(assert)
#elif defined(NDEBUG)
#define assert(condition) ((void)0)
#else
#define assert(condition) ((condition) ? (void)0 : __builtin_trap())
#endif
