#include "simulator/block.hpp"

#include <sys/mman.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <memory>
#include <numeric>
#include <optional>

#include "simulator/prelude/machine.hpp"
#include "support/error.hpp"
#include "templates/check/numbers.hpp"

extern "C" void* __asan_region_is_poisoned(void* address, size_t bytes);
extern "C" void __asan_unpoison_memory_region(const volatile void* address, size_t bytes);

// Saves the registers that a callee must keep, stores the stack pointer, and resumes another stack.
// swapcontext() makes a system call for each switch, and a kernel switches millions of times.
extern "C" void attnjit_switch_stack(void** save, void* resume);
asm(R"(
  .text
  .type attnjit_switch_stack, @function
attnjit_switch_stack:
  push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15
  mov %rsp, (%rdi)
  mov %rsi, %rsp
  pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp
  ret
)");

namespace attnjit::simulator {
namespace {

constexpr size_t kMaxThreads = 1024, kMaxWaveSize = 64, kSavedRegisters = 6;
constexpr uint32_t kWarpgroupThreads = 128;
constexpr size_t kStackBytes = 512 << 10, kPageBytes = 4096;

enum class State : uint8_t { kReady, kPolling, kInWaveOperation, kAtBarrier, kEnded };

struct Lane {
  void* stack_pointer = nullptr;
  Lane* next = nullptr;  // runs when this one waits; null for the scheduler
  uint32_t thread = 0;
  State state = State::kEnded;
  WaveOperation operation = nullptr;
  void* operands = nullptr;
  InFlight in_flight;
};

// Lets the lanes that wait go on. Returns false if all have ended.
bool release(std::span<Lane> lanes) {
  bool any = false;
  for (Lane& lane : lanes) {
    if (lane.state == State::kEnded) continue;
    lane.state = State::kReady;
    any = true;
  }
  return any;
}

// Each stack has a page below it that faults.
char* stacks() {
  static char* const memory = [] {
    void* all = mmap(nullptr, kMaxThreads * kStackBytes, PROT_READ | PROT_WRITE,
                     MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (all == MAP_FAILED) fail(ErrorCode::kInternal, "no memory for the fibers' stacks");
    for (size_t i = 0; i < kMaxThreads; ++i) {
      mprotect(static_cast<char*>(all) + i * kStackBytes, kPageBytes, PROT_NONE);
    }
    return static_cast<char*>(all);
  }();
  return memory;
}

class Scheduler {
 public:
  explicit Scheduler(const Launch& launch)
      : launch(launch), lanes_(launch.threads), random_(launch.seed) {}

  void run_block(uint32_t x, uint32_t y);

  // On a lane's fiber: lets the next lane run.
  void wait(State state) {
    Lane* lane = current;
    lane->state = state;
    progressed |= state != State::kPolling;
    current = lane->next;
    attnjit_switch_stack(&lane->stack_pointer, current ? current->stack_pointer : stack_pointer_);
  }

  [[noreturn]] void abandon(std::string message);
  char* shared_memory(uint32_t bytes);
  bool is_shared(const char* address, size_t bytes) const {
    return address >= shared_.get() && address + bytes <= shared_.get() + shared_bytes_;
  }

  const Launch& launch;
  Lane* current = nullptr;
  std::array<uint32_t, 2> block{};
  std::map<const void*, PhaseBarrier> phase_barriers;
  Votes votes;
  bool progressed = false;  // a lane did more than poll in vain

 private:
  void start(uint32_t thread);
  State run_wave(uint32_t wave);
  void run_to_barrier();
  void check_warpgroups();
  [[noreturn]] void throw_fault() const;

  std::vector<Lane> lanes_;
  harness::Random random_;
  void* stack_pointer_ = nullptr;
  std::unique_ptr<char, void (*)(void*)> shared_{nullptr, std::free};
  size_t shared_bytes_ = 0;
  std::optional<std::string> fault_;
};

std::unique_ptr<Scheduler> scheduler;

void lane_main() {
  scheduler->launch.kernel();
  scheduler->wait(State::kEnded);
}

void Scheduler::start(uint32_t thread) {
  // The stacks' tops are staggered, or they would all compete for the same cache sets.
  char* top = stacks() + (thread + 1) * kStackBytes - size_t{thread % 64} * 1088;
  void** frame = reinterpret_cast<void**>(top) - 2 - kSavedRegisters;
  std::fill_n(frame, kSavedRegisters + 2, nullptr);
  frame[kSavedRegisters] = reinterpret_cast<void*>(lane_main);
  Lane& lane = lanes_[thread];
  lane.stack_pointer = static_cast<void*>(frame);
  lane.thread = thread;
  lane.state = State::kReady;
  lane.in_flight.copies.started.clear();
  lane.in_flight.products.started.clear();
  lane.in_flight.warpgroup_history = 0;
  lane.in_flight.votes = 0;
}

// Runs the wave until it polls in vain, reaches a barrier or ends, and returns which.
State Scheduler::run_wave(uint32_t wave) {
  const uint32_t size = launch.wave_size;
  const std::span<Lane> lanes(&lanes_[size_t{wave} * size], size);
  const uint32_t scramble = random_.bits() % size;
  while (true) {
    current = nullptr;
    for (uint32_t i = 0; i < size; ++i) {
      Lane& lane = lanes[i ^ scramble];
      if (lane.state <= State::kPolling) lane.next = std::exchange(current, &lane);
    }
    if (current != nullptr) attnjit_switch_stack(&stack_pointer_, current->stack_pointer);
    if (fault_) throw_fault();
    if (std::ranges::find(lanes, State::kPolling, &Lane::state) != lanes.end()) {
      return State::kPolling;
    }

    std::array<void*, kMaxWaveSize> operands{};
    const Lane* first = nullptr;
    for (uint32_t i = 0; i < size; ++i) {
      const Lane& lane = lanes[i];
      if (lane.state == State::kEnded) continue;
      if (first == nullptr) first = &lane;
      if (lane.state != first->state || lane.operation != first->operation) {
        abandon(fmt::format("threads {} and {} diverged at a barrier or wave operation",
                            first->thread, lane.thread));
      }
      operands[i] = lane.operands;
    }
    if (first == nullptr) return State::kEnded;
    if (first->state == State::kAtBarrier) return State::kAtBarrier;
    first->operation({operands.data(), size});
    release(lanes);
  }
}

void Scheduler::run_to_barrier() {
  std::vector<uint32_t> waves(launch.threads / launch.wave_size);
  std::iota(waves.begin(), waves.end(), 0);
  while (!waves.empty()) {
    for (size_t i = waves.size(); i > 1; --i) std::swap(waves[i - 1], waves[random_.bits() % i]);
    progressed = false;
    std::erase_if(waves, [&](uint32_t wave) { return run_wave(wave) != State::kPolling; });
    if (!waves.empty() && !progressed) {
      abandon(fmt::format("wave {} waits for a phase that never ends", waves.front()));
    }
  }
}

void Scheduler::check_warpgroups() {
  for (uint32_t thread = 0; thread < launch.threads; thread += launch.wave_size) {
    const Lane& leader = lanes_[thread - thread % kWarpgroupThreads];
    const bool whole = leader.thread + kWarpgroupThreads <= launch.threads;
    if (lanes_[thread].in_flight.warpgroup_history !=
        (whole ? leader.in_flight.warpgroup_history : 0)) {
      abandon(fmt::format("thread {} did not issue the same wgmma as its warpgroup", thread));
    }
  }
}

void Scheduler::run_block(uint32_t x, uint32_t y) {
  block = {x, y};
  phase_barriers.clear();
  votes.clear();
  if (shared_) std::memset(shared_.get(), kPoisonByte, shared_bytes_);
  for (uint32_t thread = 0; thread < launch.threads; ++thread) start(thread);
  do {
    run_to_barrier();
    check_warpgroups();
  } while (release(lanes_));
  for (const auto& [address, barrier] : phase_barriers) {
    if (!barrier.copies.empty()) abandon("the block ended with a bulk copy under way");
  }
}

char* Scheduler::shared_memory(uint32_t bytes) {
  if (shared_) return shared_.get();
  shared_bytes_ = bytes + launch.dynamic_shared_bytes;
  if (shared_bytes_ > launch.max_shared_bytes) {
    abandon(fmt::format("{} bytes of shared memory are past the limit of {}", shared_bytes_,
                        launch.max_shared_bytes));
  }
  void* memory = nullptr;
  if (posix_memalign(&memory, 1024, shared_bytes_) != 0) abandon("no host memory");
  shared_.reset(static_cast<char*>(std::memset(memory, kPoisonByte, shared_bytes_)));
  return shared_.get();
}

void Scheduler::abandon(std::string message) {
  fault_ = std::move(message);
  if (current == nullptr) throw_fault();
  // An exception cannot leave a fiber, so the scheduler's stack throws it.
  Lane* lane = std::exchange(current, nullptr);
  attnjit_switch_stack(&lane->stack_pointer, stack_pointer_);
  std::abort();
}

void Scheduler::throw_fault() const {
  __asan_unpoison_memory_region(stacks(), launch.threads * kStackBytes);  // abandoned frames
  fail(ErrorCode::kDevice, "in block ({}, {}), {}", block[0], block[1], fault_.value_or(""));
}

}  // namespace

void run(const Launch& launch) {
  const auto [width, height, depth] = launch.grid;
  if (width == 0 || height == 0 || height > 65535 || depth != 1 || launch.threads == 0 ||
      launch.threads > kMaxThreads || launch.threads % launch.wave_size != 0 ||
      uint64_t{width} * launch.threads > UINT32_MAX) {
    fail(ErrorCode::kDevice, "a grid of {} x {} x {} blocks of {} threads is invalid", width,
         height, depth, launch.threads);
  }
  scheduler = std::make_unique<Scheduler>(launch);
  const uint64_t blocks = uint64_t{width} * height;
  for (uint64_t i = 0; i < blocks; ++i) {
    const uint64_t block = launch.seed % 2 == 0 ? i : blocks - 1 - i;
    scheduler->run_block(block % width, block / width);
  }
}

void join_wave(WaveOperation operation, void* operands) {
  scheduler->current->operation = operation;
  scheduler->current->operands = operands;
  scheduler->wait(State::kInWaveOperation);
}

void wait_until(const std::function<bool()>& ready) {
  while (!ready()) scheduler->wait(State::kPolling);
  scheduler->progressed = true;
}

void fault(std::string message) { scheduler->abandon(std::move(message)); }

void require_shared_line(const void* address, const char* instruction) {
  if (reinterpret_cast<uintptr_t>(address) % 16 != 0 ||
      !scheduler->is_shared(static_cast<const char*>(address), 16)) {
    fault(fmt::format("{} has an address that is misaligned or not in shared memory", instruction));
  }
}

void require_global(const void* address, size_t bytes, const char* instruction) {
  if (reinterpret_cast<uintptr_t>(address) % 16 != 0 ||
      __asan_region_is_poisoned(const_cast<void*>(address), bytes) != nullptr) {
    fault(fmt::format("{} has an address that is misaligned or out of bounds", instruction));
  }
}

std::map<const void*, PhaseBarrier>& phase_barriers() { return scheduler->phase_barriers; }
Votes& warpgroup_votes() { return scheduler->votes; }
InFlight& in_flight() { return scheduler->current->in_flight; }

unsigned thread_x() { return scheduler->current->thread; }
unsigned block_x() { return scheduler->block[0]; }
unsigned block_y() { return scheduler->block[1]; }
char* shared_memory(unsigned bytes) { return scheduler->shared_memory(bytes); }

unsigned shared_offset(const char* address) { return address - shared_memory(0); }

void block_barrier() {
  scheduler->current->operation = nullptr;
  scheduler->wait(State::kAtBarrier);
}

}  // namespace attnjit::simulator
