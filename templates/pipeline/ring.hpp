// A ring of stages in shared memory, which all of a block's threads fill and read. A Source says
// what a stage holds:
//
//   kBytes, kAsync   its size, and whether its copies go past the registers
//   fetch(stage)     starts to read the next one
//   commit(stage)    writes out what fetch() has read into registers
//
// Stages are fetched ahead, so fetch() is also called past the end of the sequence.
#include <arch/products>

template <typename Source, int kSlots>
struct Ring {
  char* shared;
  Source source;
  int slot = 0;

  // The source is made in place: a copy of one can keep it out of registers.
  template <typename... Arguments>
  DEVICE Ring(char* memory, const Arguments&... of_source) : shared(memory), source(of_source...) {
#pragma unroll
    for (int i = 0; i < (Source::kAsync ? kSlots - 1 : 1); ++i) fetch(i);
  }

  DEVICE void fetch(int to_slot) {
    source.fetch(shared + to_slot * Source::kBytes);
    if constexpr (Source::kAsync) commit_copies();
  }

  // Gives the slot's stage once it has arrived. It may be read until the next call.
  DEVICE const char* receive() {
    char* stage = shared + slot * Source::kBytes;
    if constexpr (Source::kAsync) {
      wait_for_copies<kSlots - 2>();
    } else {
      if constexpr (kSlots == 1) barrier();
      source.commit(stage);
    }
    publish_stage();
    barrier();
    fetch((slot == 0 ? kSlots : slot) - 1);
    return stage;
  }
  DEVICE void advance() { slot = slot + 1 == kSlots ? 0 : slot + 1; }

  DEVICE const char* next() {
    const char* stage = receive();
    advance();
    return stage;
  }
};
