#pragma once

#include <cstdint>
#include <functional>
#include <string_view>

namespace attnjit {

// How many forks lie between this process and the one that loaded this code.
uint32_t fork_generation();

// Marks this thread, and processes that it starts, as work that should not pre-empt other threads
// when it wakes, and leaves the host's signals to the host's threads.
void become_background_thread(const char* name);

// Runs `work`, which must not throw, on `count` threads with this one among them. It takes fewer
// if the system's limits would leave too little for each to have a compile worker, and then warns.
void run_on_compile_threads(int count, const std::function<void()>& work,
                            const std::function<void(std::string_view)>& warn);

}  // namespace attnjit
