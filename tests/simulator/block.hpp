#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <vector>

// Runs a block of GPU threads as fibers on one host thread.
//
// A lane runs until it needs the rest of its wave, and a wave until it needs the rest of its block.
// So a wave is always as far ahead of the others as the barriers let it be, and the order of waves
// and lanes is drawn anew after each barrier: a missing barrier changes the result.
namespace attnjit::simulator {

struct Launch {
  std::array<uint32_t, 3> grid{1, 1, 1};
  uint32_t threads = 0;
  uint32_t wave_size = 0;
  uint32_t dynamic_shared_bytes = 0;
  uint32_t max_shared_bytes = 0;
  uint64_t seed = 0;  // of the order of blocks, waves and lanes
  std::function<void()> kernel;
};

// Runs every block. Throws Error(kDevice) if the kernel faults.
void run(const Launch& launch);

// ---- For the models of instructions, which run on a lane's fiber. ----

// Gets each lane's operands, or null for a lane that has ended.
using WaveOperation = void (*)(std::span<void* const> lanes);

// Returns once every lane of the wave has called it and `operation` has run.
void join_wave(WaveOperation operation, void* operands);

// Ends the launch with an error. A wave operation may call it too.
[[noreturn]] void fault(std::string message);

// Faults unless the 16 bytes at `address` are aligned and within the block's shared memory.
void require_shared_line(const void* address, const char* instruction);

struct PendingCopy {
  char* to;
  std::array<char, 16> bytes;
  int group;
};

struct Copies {
  std::vector<PendingCopy> pending;
  int committed_groups = 0;
};

Copies& lane_copies();

// As bf16, fp16 or fp32, memory full of this byte is NaN.
constexpr int kPoisonByte = 0xff;

}  // namespace attnjit::simulator
