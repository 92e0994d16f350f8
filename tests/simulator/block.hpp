#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "simulator/prelude/machine.hpp"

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

// Lets the other lanes and waves run until `ready` holds. It is a fault if none can go on.
void wait_until(const std::function<bool()>& ready);

// Ends the launch with an error. A wave operation may call it too.
[[noreturn]] void fault(std::string message);

// Faults unless the 16 bytes at `address` are aligned and within the block's shared memory.
void require_shared_line(const void* address, const char* instruction);

// Faults unless the bytes are aligned to 16 and within a tensor or the workspace.
void require_global(const void* address, size_t bytes, const char* instruction);

// Operations that have started and not yet taken effect, committed in groups.
template <typename Operation>
struct Queue {
  std::vector<std::pair<int, Operation>> started;
  int groups = 0;

  void start(const Operation& operation) { started.emplace_back(groups, operation); }

  // How many must take effect, so that no more than the last `pending` groups remain.
  size_t due(int pending) const {
    size_t count = 0;
    while (count < started.size() && started[count].first < groups - pending) ++count;
    return count;
  }
  void retire(size_t count) { started.erase(started.begin(), started.begin() + count); }
};

struct Copy {
  char* to;
  std::array<char, 16> bytes;
};

struct InFlight {
  Queue<Copy> copies;
  Queue<WarpgroupProduct> products;

  // A digest of the wgmma instructions so far. At each barrier it must be the same in the four
  // waves of a warpgroup.
  uint64_t warpgroup_history = 0;
  int votes = 0;  // of its warpgroup, so far
};

InFlight& in_flight();  // of the running lane

// An mbarrier.
struct PhaseBarrier {
  int arrivals = 0, awaited = 0, phase = 0;
  long long expected_bytes = 0;
  std::vector<Copy> copies;
};

std::map<const void*, PhaseBarrier>& phase_barriers();  // of the running block

// For each warpgroup and vote of the running block: how many have voted, and whether any said yes.
using Votes = std::map<std::pair<unsigned, int>, std::pair<int, bool>>;
Votes& warpgroup_votes();

// As bf16, fp16 or fp32, memory full of this byte is NaN.
constexpr int kPoisonByte = 0xff;

}  // namespace attnjit::simulator
