/* attnjit: attention kernels, compiled at run time and cached.
 *
 * Every function is thread-safe. None throws, prints or aborts.
 * Structs that begin with `struct_size` may grow: zero one, then set `struct_size` to its sizeof.
 * A zero field selects the default. */
#ifndef ATTNJIT_ATTNJIT_H
#define ATTNJIT_ATTNJIT_H

#include <dlpack/dlpack.h>
#include <stddef.h>
#include <stdint.h>

#define ATTNJIT_API __attribute__((visibility("default")))

#ifdef __cplusplus
extern "C" {
#endif

typedef enum attnjit_status {
  ATTNJIT_OK = 0,
  ATTNJIT_INVALID_ARGUMENT = 1,
  ATTNJIT_UNSUPPORTED = 2, /* valid, but past a stated limit */
  ATTNJIT_NOT_CACHED = 3,  /* a kernel is missing and the miss policy is `never` */
  ATTNJIT_COMPILER_ERROR = 4,
  ATTNJIT_DEVICE_ERROR = 5,
  ATTNJIT_STORAGE_ERROR = 6,
  ATTNJIT_INTERNAL_ERROR = 7
} attnjit_status;

/* The library's version, such as "0.1.0". */
ATTNJIT_API const char* attnjit_version(void);

/* The message of this thread's last failed call. Valid until this thread's next failed call. */
ATTNJIT_API const char* attnjit_last_error(void);

/* ---- Runtime ---- */

typedef struct attnjit_runtime attnjit_runtime;

typedef enum attnjit_on_miss {
  ATTNJIT_ON_MISS_DEFAULT = 0,    /* $ATTNJIT_ON_MISS, else background */
  ATTNJIT_ON_MISS_BACKGROUND = 1, /* the generic variant serves while the exact one compiles */
  ATTNJIT_ON_MISS_BLOCK = 2,      /* wait for the exact variant */
  ATTNJIT_ON_MISS_NEVER = 3       /* start no compiler: the generic variant, else an error */
} attnjit_on_miss;

typedef struct attnjit_options {
  size_t struct_size;
  const char* cache_dir; /* default: $ATTNJIT_CACHE_DIR, else $XDG_CACHE_HOME/attnjit */
  const char* bundles;   /* a ':' list of files or folders; default: $ATTNJIT_BUNDLES */
  attnjit_on_miss on_miss;
  const char* toolchain_path; /* a ':' list of library folders to search for hiprtc and NVRTC */
} attnjit_options;

/* Creates a runtime, which serves every device of the process. `options` may be NULL. */
ATTNJIT_API attnjit_status attnjit_runtime_create(const attnjit_options* options,
                                                  attnjit_runtime** runtime);

/* Stops compiles and unloads kernels. No call, stream or graph may still use them. */
ATTNJIT_API void attnjit_runtime_destroy(attnjit_runtime* runtime);

typedef struct attnjit_counters {
  size_t struct_size;
  uint64_t calls;
  uint64_t generic_launches; /* calls that a generic variant served in place of an exact one */
  uint64_t memory_hits;
  uint64_t store_hits;
  uint64_t bundle_hits;
  uint64_t compiles;
  uint64_t compile_failures;
  uint64_t loaded_modules;
  double seconds_waited; /* host time that calls spent waiting for kernels */
} attnjit_counters;

ATTNJIT_API attnjit_status attnjit_get_counters(attnjit_runtime* runtime,
                                                attnjit_counters* counters);

/* ---- Attention ---- */

typedef enum attnjit_precision {
  ATTNJIT_PRECISION_FULL = 0, /* the accuracy of the tensors' dtype */
  ATTNJIT_PRECISION_BF16 = 1  /* float32 tensors are rounded to bfloat16 inside the kernel */
} attnjit_precision;

/* One call of  out = softmax(scale * q k^T + bias + mask) v * sigmoid(gate).
 *
 * All tensors are on one device and may have any strides. q, k, v, gate, out and their gradients
 * share a dtype: float16, bfloat16 or float32. Inputs broadcast as in NumPy. The call is a backward
 * pass if `grad_out` is set; `out` and `stats` are then inputs, as the forward pass wrote them.
 * No output may share an element with another tensor of the call. */
typedef struct attnjit_attention {
  size_t struct_size;
  const DLTensor* q;     /* [..., heads, queries, dim] */
  const DLTensor* k;     /* [..., heads, keys, dim] */
  const DLTensor* v;     /* [..., heads, keys, dim] */
  const DLTensor* bias;  /* optional; any float dtype; broadcasts to [..., heads, queries, keys] */
  const DLTensor* mask;  /* optional; likewise, additive, or boolean where true keeps a key */
  const DLTensor* gate;  /* optional; as q */
  const DLTensor* out;   /* as q */
  const DLTensor* lse;   /* optional; float32 [..., heads, queries]: log-sum-exp of the scores */
  const DLTensor* stats; /* optional; float32 [..., heads, queries, 2]: opaque, for backward */
  double scale;          /* default: 1 / sqrt(dim) */
  attnjit_precision precision;

  const DLTensor* grad_out;
  const DLTensor* grad_q;
  const DLTensor* grad_k;
  const DLTensor* grad_v;
  const DLTensor* grad_bias; /* optional; the shape of bias; any float dtype */
  const DLTensor* grad_gate; /* optional */
} attnjit_attention;

/* The bytes of device memory that attnjit_run needs as scratch space for this call, at any
 * addresses. Here and in attnjit_prepare, a tensor's `data` may be NULL, which stands for a fresh
 * allocation. */
ATTNJIT_API attnjit_status attnjit_workspace_size(attnjit_runtime* runtime,
                                                  const attnjit_attention* call, size_t* bytes);

/* Loads the kernels of this call, and of every call that differs from it in row count alone. Waits
 * for their compiles if the miss policy allows any, and launches nothing. */
ATTNJIT_API attnjit_status attnjit_prepare(attnjit_runtime* runtime, const attnjit_attention* call);

/* Enqueues the call on `stream`, a hipStream_t or cudaStream_t. `workspace` is aligned to 16 bytes,
 * may hold anything, and is in use until the call has run. */
ATTNJIT_API attnjit_status attnjit_run(attnjit_runtime* runtime, const attnjit_attention* call,
                                       void* workspace, size_t workspace_bytes, void* stream);

/* ---- Your own kernels ---- */

typedef struct attnjit_header {
  const char* name; /* as an #include spells it */
  const char* text;
} attnjit_header;

/* One HIP or CUDA translation unit. It can include only the headers given here. */
typedef struct attnjit_source {
  size_t struct_size;
  const char* text;
  const char* target; /* such as "gfx942", "MI300X" or "sm_90" */
  const char* name;   /* optional; labels the cache entry */
  const attnjit_header* headers;
  size_t header_count;
  const char* const* options; /* for hiprtc or NVRTC, such as "-DBLOCK=256" */
  size_t option_count;
} attnjit_source;

typedef struct attnjit_code attnjit_code;

/* Gets the source's code object from the cache, or compiles and stores it if the miss policy is
 * not `never`. Needs no GPU. */
ATTNJIT_API attnjit_status attnjit_compile(attnjit_runtime* runtime, const attnjit_source* source,
                                           attnjit_code** code);

/* The bytes for hipModuleLoadData or cuModuleLoadData. Valid until the code is destroyed, which
 * may be after its runtime is. */
ATTNJIT_API const void* attnjit_code_data(const attnjit_code* code);
ATTNJIT_API size_t attnjit_code_size(const attnjit_code* code);
ATTNJIT_API void attnjit_code_destroy(attnjit_code* code);

#ifdef __cplusplus
}
#endif

#endif
