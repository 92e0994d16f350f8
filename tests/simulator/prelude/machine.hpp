// What a kernel built for the host asks of the simulator. Both sides compile this file, and it
// includes nothing, which keeps a kernel's build short.
#pragma once

#pragma GCC visibility push(default)
namespace attnjit::simulator {

unsigned thread_x();
unsigned block_x();
unsigned block_y();

// The block's shared memory, poisoned when the block starts. 0 asks for the launch's dynamic size.
char* shared_memory(unsigned bytes);

void block_barrier();

// A barrier of 128 threads, which returns whether any of them voted yes.
bool warpgroup_vote(bool vote);

// ---- Wave operations. Every lane that has not ended must make the same call. ----

unsigned long long ballot(bool vote);
unsigned read_lane(unsigned value, unsigned lane);

// Faults unless all lanes pass the same value, which is what the kernels claim by calling it.
int read_first_lane(int value);

enum class MatrixInstruction {
  kMfma32x32x8,   // v_mfma_f32_32x32x8 on CDNA
  kMfma32x32x16,  // on CDNA4
  kWmmaRdna3,     // v_wmma_f32_16x16x16
  kWmmaRdna4,
  kMmaM16N8K16,  // mma.sync.aligned.m16n8k16.row.col
};

// On MI200, whose products take subnormal fp16 as zero. It holds for the calling thread.
void flush_f16_operands(bool flush);

// d += a b. `a` and `b` are this lane's bf16 or fp16 elements, in register order.
void matrix_product(MatrixInstruction instruction, bool f16, const void* a, const void* b, void* d);

// ldmatrix.x4
void load_four_matrices(unsigned* words, const char* line, bool transposed);

// stmatrix.x4.trans
void store_four_matrices_transposed(char* line, const unsigned* words);

// ---- cp.async. The destination is poison from the start of a copy until the wait for it. ----

void start_copy(char* to, const void* from, bool read);
void commit_copy_group();
void wait_for_copy_groups(int pending);

// ---- wgmma, with A in registers and B in shared memory under the 64-byte swizzle, or with both
// there under the 128-byte swizzle. A product reads shared memory and changes its sums only when it
// is waited for. ----

struct WarpgroupProduct {
  bool f16, transposed, accumulate;
  int width;
  unsigned descriptor;  // its low half; the high half is taken to give 512 bytes for 8 lines
  unsigned a[4];
  float *sums, *more_sums;  // for the first 32 columns, and for the rest

  bool a_is_shared = false, a_transposed = false;
  unsigned a_descriptor = 0;  // both high halves then give 1024 bytes for 8 lines
  int wave_in_group = 0;
};

unsigned shared_offset(const char* address);
void start_warpgroup_product(const WarpgroupProduct& product);
void commit_warpgroup_products();
void wait_for_warpgroup_products(int pending);

// ---- Bulk copies, and the barriers that they report to. The destination is poison from the start
// of a copy until a thread waits for the phase and all have arrived. ----

// A 16-bit tensor of (dim, position, unit), copied in boxes under the 64-byte swizzle.
struct TensorMap {
  const void* data;
  int dims, positions;
  long long position_bytes, unit_bytes;
  int box_dims, box_positions;
};

void store_tensor_map(void* map, const TensorMap& description);
void start_box_copy(char* to, const void* map, int dim, int position, int unit, void* barrier);
void start_lines_copy(char* to, const void* map, int lines, const int (&place)[4], void* barrier);
void start_bulk_copy(char* to, const void* from, int bytes, void* barrier);

void init_phase_barrier(void* barrier, int arrivals);
void arrive_at(void* barrier, int expected_bytes);
void wait_for_parity(void* barrier, int parity);

// ---- Arithmetic that flushes subnormal numbers to zero, as the hardware's does. ----

float flushed_exp2(float x);
float flushed_log2(float x);
float flushed_reciprocal(float x);

}  // namespace attnjit::simulator
#pragma GCC visibility pop
