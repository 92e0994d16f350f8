// Models of Hopper's tensor memory accelerator and of mbarrier.
#include <algorithm>
#include <cstring>

#include "simulator/block.hpp"
#include "templates/device/tensor_map.hpp"

namespace attnjit::simulator {
namespace {

constexpr size_t kMapBytes = 128, kMapAlignment = 64;

// Ends the phase, and lands its copies, if nothing is missing.
void settle(PhaseBarrier& barrier) {
  if (barrier.awaited != 0 || barrier.expected_bytes != 0) return;
  for (const Copy& copy : barrier.copies) std::memcpy(copy.to, copy.bytes.data(), 16);
  barrier.copies.clear();
  barrier.awaited = barrier.arrivals;
  ++barrier.phase;
}

PhaseBarrier& barrier_at(const void* address) {
  const auto found = phase_barriers().find(address);
  if (found == phase_barriers().end()) fault("an mbarrier is used before it is initialised");
  settle(found->second);
  return found->second;
}

// Null stands for zeros.
void start_line(char* to, const char* from, PhaseBarrier& barrier) {
  require_shared_line(to, "a bulk copy");
  Copy& copy = barrier.copies.emplace_back(Copy{to, {}});
  if (from != nullptr) {
    require_global(from, 16, "a bulk copy");
    std::memcpy(copy.bytes.data(), from, 16);
  }
  std::memset(to, kPoisonByte, 16);
  barrier.expected_bytes -= 16;
}

}  // namespace

void store_tensor_map(void* map, const TensorMap& description) {
  require_global(map, kMapBytes, "a tensor map");
  if (reinterpret_cast<uintptr_t>(map) % kMapAlignment != 0) {
    fault("a tensor map is not aligned to 64 bytes");
  }
  std::memcpy(map, &description, sizeof description);
}

void start_box_copy(char* to, const void* map, int dim, int position, int unit, void* barrier) {
  TensorMap tensor;
  std::memcpy(&tensor, map, sizeof tensor);
  if (tensor.box_dims != 32 || tensor.dims % 8 != 0 || dim % 8 != 0 || tensor.position_bytes < 0 ||
      shared_offset(to) % 128 != 0) {
    fault("a box copy has a map that was not built or is invalid, or a misaligned destination");
  }
  PhaseBarrier& phase = barrier_at(barrier);
  for (int line = 0; line < tensor.box_positions; ++line) {
    for (int column = 0; column < tensor.box_dims; column += 8) {
      const int p = position + line, d = dim + column;
      const bool inside = p >= 0 && p < tensor.positions && d >= 0 && d < tensor.dims && unit >= 0;
      const char* from = static_cast<const char*>(tensor.data) + ptrdiff_t{d} * 2 +
                         p * tensor.position_bytes + unit * tensor.unit_bytes;
      const unsigned address = shared_offset(to) + line * 64 + column * 2;
      start_line(shared_memory(0) + (address ^ (address >> 3 & 0x30)), inside ? from : nullptr,
                 phase);
    }
  }
}

// Under the 128-byte swizzle, from a tensor as a plan describes it.
void start_lines_copy(char* to, const void* map, int lines, const int (&place)[4], void* barrier) {
  kernels::TensorMap tensor;
  std::memcpy(&tensor, map, sizeof tensor);
  const auto [first_element, first_line, inner, outer] = place;
  const bool strides_fit = std::ranges::all_of(tensor.strides, [](kernels::Offset stride) {
    return stride >= 0 && stride % 16 == 0 && stride < kernels::Offset{1} << 40;
  });
  if (!strides_fit || tensor.extents[0] % 8 != 0 || first_element % 8 != 0 || lines > 256 ||
      inner >= tensor.extents[2] || outer >= tensor.extents[3] || shared_offset(to) % 1024 != 0) {
    fault("a copy of lines has an invalid map or place, or a misaligned destination");
  }
  const char* matrix =
      static_cast<const char*>(tensor.data) + inner * tensor.strides[1] + outer * tensor.strides[2];
  PhaseBarrier& phase = barrier_at(barrier);
  for (ptrdiff_t unit = 0; unit < ptrdiff_t{lines} * 8; ++unit) {
    const ptrdiff_t line = first_line + unit / 8, element = first_element + unit % 8 * 8;
    const bool inside = line < tensor.extents[1] && element < tensor.extents[0];
    start_line(to + (unit ^ unit / 8 % 8) * 16,
               inside ? matrix + line * tensor.strides[0] + element * 2 : nullptr, phase);
  }
}

void start_bulk_copy(char* to, const void* from, int bytes, void* barrier) {
  if (bytes <= 0 || bytes % 16 != 0) fault("the size of a bulk copy is not a multiple of 16");
  PhaseBarrier& phase = barrier_at(barrier);
  for (int i = 0; i < bytes; i += 16) start_line(to + i, static_cast<const char*>(from) + i, phase);
}

void init_phase_barrier(void* barrier, int arrivals) {
  std::memset(barrier, 0, 8);  // the sanitizer checks its place
  phase_barriers()[barrier] = {.arrivals = arrivals, .awaited = arrivals};
}

void arrive_at(void* barrier, int expected_bytes) {
  PhaseBarrier& phase = barrier_at(barrier);
  phase.expected_bytes += expected_bytes;
  if (--phase.awaited < 0) fault("too many threads arrived at an mbarrier");
}

void wait_for_parity(void* barrier, int parity) {
  wait_until([&] { return barrier_at(barrier).phase % 2 != parity; });
}

}  // namespace attnjit::simulator
