/* attnjit: GPU kernels, compiled at run time and cached. It runs the attention and pair layers of
 * folding models, and compiles any HIP or CUDA source of your own.
 *
 * Every function is thread-safe. None throws, aborts or raises SIGPIPE. Warnings go to stderr,
 * unless a log callback takes them or $ATTNJIT_LOG is "off".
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

/* A call that fails with any status but ATTNJIT_DEVICE_ERROR has launched nothing. */
typedef enum attnjit_status {
  ATTNJIT_OK = 0,
  ATTNJIT_INVALID_ARGUMENT = 1,
  ATTNJIT_UNSUPPORTED = 2,    /* valid, but past a stated limit, or not for this GPU or driver */
  ATTNJIT_NOT_CACHED = 3,     /* a kernel is missing and the miss policy is `never` */
  ATTNJIT_COMPILER_ERROR = 4, /* no compiler, a failed compile, or code that the driver rejects */
  ATTNJIT_DEVICE_ERROR = 5,   /* the device or a launch has failed */
  ATTNJIT_STORAGE_ERROR = 6,
  ATTNJIT_INTERNAL_ERROR = 7
} attnjit_status;

/* The library's version, such as "0.2.0". */
ATTNJIT_API const char* attnjit_version(void);

/* The message of this thread's last failed call. Valid until this thread's next failed call. */
ATTNJIT_API const char* attnjit_last_error(void);

typedef enum attnjit_log_level {
  ATTNJIT_LOG_WARNING = 1,
  ATTNJIT_LOG_INFO = 2,
  ATTNJIT_LOG_DEBUG = 3
} attnjit_log_level;

typedef void (*attnjit_log_callback)(attnjit_log_level level, const char* message, void* user);

/* Sends the messages that $ATTNJIT_LOG enables to `callback`, for the whole process; NULL restores
 * stderr. It is called on any thread, one message at a time, and must not call this library. Once
 * this function returns, the earlier callback is no longer running. */
ATTNJIT_API attnjit_status attnjit_set_log_callback(attnjit_log_callback callback, void* user);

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
  /* Tuning, whose compiles and look-ups are not counted above. $ATTNJIT_TUNE=0 turns it off. */
  uint64_t timed_launches;
  uint64_t tiles_improved; /* how often a faster tile has won */
  uint64_t kernels_tuning; /* whose search is going on now */
} attnjit_counters;

ATTNJIT_API attnjit_status attnjit_get_counters(attnjit_runtime* runtime,
                                                attnjit_counters* counters);

/* How any operation computes on float32 tensors. */
typedef enum attnjit_precision {
  ATTNJIT_PRECISION_FULL = 0, /* the accuracy of the tensors' dtype */
  ATTNJIT_PRECISION_BF16 = 1, /* float32 tensors are rounded to bfloat16 inside the kernel */
  ATTNJIT_PRECISION_TF32 = 2  /* they keep at least 10 bits of mantissa, and their range */
} attnjit_precision;

/* ---- Attention ---- */

/* One call of  out = softmax(scale * q k^T + bias + mask) v * sigmoid(gate).
 *
 * All tensors are on one device and may have any strides. q, k, v, gate, out and their gradients
 * share a dtype: float16, bfloat16 or float32. Inputs broadcast as in NumPy. The call is a backward
 * pass if `grad_out` is set; `out` and `stats` are then inputs, as the forward pass wrote them.
 * An output or workspace that shares memory with another tensor of the call is refused. */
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

/* ---- Any operation ---- */

typedef struct attnjit_tensor {
  const char* name;
  const DLTensor* tensor; /* NULL is as good as leaving it out */
} attnjit_tensor;

typedef struct attnjit_scalar {
  const char* name;
  double value;
} attnjit_scalar;

/* One call of an operation, whose schema has the names. "attention" names its tensors and its
 * scalar as attnjit_attention does. A scalar that is left out, or 0, has its default. */
typedef struct attnjit_call {
  size_t struct_size;
  const char* operation;
  const attnjit_tensor* tensors;
  size_t tensor_count;
  const attnjit_scalar* scalars;
  size_t scalar_count;
  attnjit_precision precision;
  size_t part; /* 0 for the whole call; see attnjit_call_products */
} attnjit_call;

/* As attnjit_workspace_size, attnjit_prepare and attnjit_run. */
ATTNJIT_API attnjit_status attnjit_call_workspace_size(attnjit_runtime* runtime,
                                                       const attnjit_call* call, size_t* bytes);
ATTNJIT_API attnjit_status attnjit_call_prepare(attnjit_runtime* runtime, const attnjit_call* call);
ATTNJIT_API attnjit_status attnjit_call_run(attnjit_runtime* runtime, const attnjit_call* call,
                                            void* workspace, size_t workspace_bytes, void* stream);

/* Gets the call's own kernels as running it would, and launches nothing. Unlike
 * attnjit_call_prepare, it waits for no exact kernel that a generic one may stand in for. */
ATTNJIT_API attnjit_status attnjit_call_load(attnjit_runtime* runtime, const attnjit_call* call);

/* For each matrix, c = a b^T with sums in float32. The three are dense, at these offsets in bytes
 * from the workspace's start: [matrices, m, k], [matrices, n, k] and [matrices, m, n]. */
typedef struct attnjit_product {
  DLDataType dtype;
  int64_t matrices, m, n, k;
  size_t a, b, c;
} attnjit_product;

/* The plain products of a call, for a host that would rather leave them to its BLAS. Writes up to
 * `capacity` of them, and how many there are. The host then runs the call with `part` 1, enqueues
 * the first product, runs part 2, and so on until part `*count + 1`. All parts take the same
 * arguments and one workspace, of the size for part 1 and aligned to 128 bytes. */
ATTNJIT_API attnjit_status attnjit_call_products(const attnjit_call* call,
                                                 attnjit_product* products, size_t capacity,
                                                 size_t* count);

/* ---- What the operations take. These need no runtime, no data and no compiler ---- */

/* The name of an operation, counted from 0, or NULL past the last. */
ATTNJIT_API const char* attnjit_operation_name(size_t index);

/* The operation's schema, as JSON that is valid until the process ends. Objects may gain keys.
 *
 *   name
 *   tensors       name
 *                 use          "input", "output", or "updated" for both
 *                 optional
 *                 shape        a word for each dimension, such as "... n n heads*dim 2". A name has
 *                              one value in a call, and so has "...", any leading dimensions
 *                 dtype        "bf16", "fp16", "fp32", "uint8" or "int32"; "float" for any of the
 *                              first three; "mask" for those or bool; or the name of a tensor
 *                 broadcasts   null, "all" its dimensions, or those of the "batch", which is "..."
 *                 layout       null for any strides; "aligned" for dense lines that start at
 *                              multiples of 16 bytes; "dense" for a contiguous tensor that does
 *                 replaced_by  null, or a tensor with which a call lacks this one
 *                 in_place_of  null, or an input that this output may be
 *   scalars       name, kind ("real", "flag" or "count"), default, lowest, highest
 *   limits        name (in the shapes), highest, multiple, choices (if any, the only values)
 *   packing       null, or the operation that writes a packed form of some inputs for this one */
ATTNJIT_API attnjit_status attnjit_schema(const char* operation, const char** json);

/* ATTNJIT_OK if the call passes every check of its shapes, strides, dtypes and scalars; otherwise
 * the status and the message that running it would give. Its outputs may be left out. `target`
 * is such as "gfx942" or "sm_90", and the tensors' devices are then ignored; NULL is their GPU. */
ATTNJIT_API attnjit_status attnjit_supports(const attnjit_call* call, const char* target);

/* Likewise for sizes alone. They must name all of the schema's limits but the lengths. */
ATTNJIT_API attnjit_status attnjit_supports_sizes(const char* operation,
                                                  const attnjit_scalar* sizes, size_t size_count);

#define ATTNJIT_MAX_RANK 8

typedef struct attnjit_shape {
  DLDataType dtype;
  int32_t rank;
  int64_t extents[ATTNJIT_MAX_RANK];
} attnjit_shape;

/* What to allocate for the output of this name, given the call's inputs. That is also how to learn
 * the size of a packed tensor, which depends on the target and on this library's version. */
ATTNJIT_API attnjit_status attnjit_output_shape(const attnjit_call* call, const char* target,
                                                const char* output, attnjit_shape* shape);

/* ---- What a host has learnt on a GPU ---- */

#define ATTNJIT_VALUE_SIZE 1024 /* with the final zero */

/* Stores a short text in the cache, for this model of GPU and this runtime version. Bundles carry
 * it, as they do tuned tiles. `name` labels it in listings, and `key` is all else that it depends
 * on. A later value replaces it. */
ATTNJIT_API attnjit_status attnjit_put_value(attnjit_runtime* runtime, DLDevice device,
                                             const char* name, const char* key, const char* value);

/* Copies it to `value`, of ATTNJIT_VALUE_SIZE bytes, which is left empty if there is none. */
ATTNJIT_API attnjit_status attnjit_find_value(attnjit_runtime* runtime, DLDevice device,
                                              const char* name, const char* key, char* value);

/* ---- XLA ---- */

/* Gives an XLA_FFI_Handler for kDLROCM or kDLCUDA, to register for the execute stage. From now on
 * both run on `runtime`, which must outlive their calls.
 *
 * A custom call has one attribute, a string such as "attention q:021 k:021 v:021 out:021 scale=0.5
 * precision=2". Its tensors are the operands and then the results, and one more result of uint8 is
 * the workspace. The digits say which of the tensor's dimensions each of the buffer's is. An empty
 * string launches nothing. */
ATTNJIT_API attnjit_status attnjit_xla_handler(attnjit_runtime* runtime, DLDeviceType platform,
                                               void** handler);

/* ---- Your own kernels ---- */

typedef struct attnjit_header {
  const char* name; /* as an #include spells it */
  const char* text;
} attnjit_header;

/* One HIP or CUDA translation unit. It can include the headers given here, files in
 * `include_dirs` or with absolute names, and the standard headers that the manual lists. The
 * key covers all of them, and the compiler sees nothing else. */
typedef struct attnjit_source {
  size_t struct_size;
  const char* text;
  const char* target; /* such as "gfx942", "gfx942:sramecc+:xnack-", "MI300X" or "sm_90" */
  const char* name;   /* optional; labels the cache entry */
  const attnjit_header* headers;
  size_t header_count;
  const char* const* options; /* for hiprtc or NVRTC, such as "-DBLOCK=256" */
  size_t option_count;
  const char* const* include_dirs; /* searched in order, after `headers`, on every call */
  size_t include_dir_count;
  const char* const* expressions; /* to instantiate and to name, such as "scale<float>" */
  size_t expression_count;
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

/* The lowered name of one of the source's `expressions`, for hipModuleGetFunction and the like, or
 * NULL for any other text. Valid as long as the bytes are, and so is the log. */
ATTNJIT_API const char* attnjit_code_symbol(const attnjit_code* code, const char* expression);

/* The compiler's warnings, also for code from the cache. Never NULL. */
ATTNJIT_API const char* attnjit_code_log(const attnjit_code* code);

ATTNJIT_API void attnjit_code_destroy(attnjit_code* code);

#ifdef __cplusplus
}
#endif

#endif
