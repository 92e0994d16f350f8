#pragma once

#include <cstdint>

namespace attnjit {

// How many forks lie between this process and the one that loaded this code.
uint32_t fork_generation();

// Marks this thread, and processes that it starts, as work that should not pre-empt other threads
// when it wakes, and leaves the host's signals to the host's threads.
void become_background_thread(const char* name);

}  // namespace attnjit
