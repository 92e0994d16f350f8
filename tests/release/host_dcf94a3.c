/* A program of release dcf94a3, which uses all that its header added to the one before.
 * `layers` calls each pair layer, and `compile` prints what is known of a kernel of its own. */
#include <attnjit/attnjit.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define COUNT(array) (sizeof(array) / sizeof(array)[0])

static void check(attnjit_status status) {
  if (status == ATTNJIT_OK) return;
  fprintf(stderr, "attnjit %s: %s\n", attnjit_version(), attnjit_last_error());
  exit((int)status);
}

static void count_message(attnjit_log_level level, const char* message, void* count) {
  if (level == ATTNJIT_LOG_DEBUG && *message != '\0') ++*(int*)count;
}

/* The mock driver runs no kernel, so an address needs no memory behind it. */
static attnjit_tensor tensor(const char* name, int32_t rank, int64_t* shape) {
  static DLTensor tensors[32];
  static size_t count;
  DLTensor* t = &tensors[count++];
  *t = (DLTensor){(void*)(count << 28), {kDLROCM, 0}, rank, {kDLFloat, 32, 1}, shape, NULL, 0};
  return (attnjit_tensor){name, t};
}

static void call_layers(attnjit_runtime* runtime) {
  int64_t pair[] = {76, 76, 128}, square[] = {128, 128}, heads[] = {4, 128};
  const attnjit_tensor x = tensor("x", 3, pair), out = tensor("out", 3, pair);
  const attnjit_tensor a = tensor("a_weight", 2, square), b = tensor("b_weight", 2, square);
  const attnjit_tensor gate = tensor("gate_weight", 2, square);
  const attnjit_tensor last = tensor("out_weight", 2, square);
  const attnjit_tensor a_gate = tensor("a_gate_weight", 2, square);
  const attnjit_tensor b_gate = tensor("b_gate_weight", 2, square);
  const attnjit_tensor q = tensor("q_weight", 2, square), k = tensor("k_weight", 2, square);
  const attnjit_tensor v = tensor("v_weight", 2, square), bias = tensor("bias_weight", 2, heads);

  const attnjit_tensor transition[] = {x, out, a, b, last, {"mask", NULL}};
  const attnjit_tensor trimul[] = {x, out, a, b, a_gate, b_gate, gate, last};
  const attnjit_tensor triangle[] = {x, out, q, k, v, bias, gate, last};
  const attnjit_scalar residual = {"residual", 1}, incoming = {"incoming", 1},
                       ending = {"ending", 1};
  const size_t size = sizeof(attnjit_call);
  const attnjit_precision tf32 = ATTNJIT_PRECISION_TF32;
  const attnjit_call calls[] = {
      {size, "transition", transition, COUNT(transition), &residual, 1, tf32},
      {size, "trimul", trimul, COUNT(trimul), &incoming, 1, tf32},
      {size, "triangle_attention", triangle, COUNT(triangle), &ending, 1, tf32}};

  for (size_t i = 0; i < COUNT(calls); ++i) {
    size_t bytes = 0;
    check(attnjit_call_workspace_size(runtime, &calls[i], &bytes));
    check(attnjit_call_prepare(runtime, &calls[i]));
    check(attnjit_call_run(runtime, &calls[i], (void*)(1UL << 44), bytes, NULL));
  }
  attnjit_counters counters = {.struct_size = sizeof counters};
  check(attnjit_get_counters(runtime, &counters));
  printf("calls %d, generic %d, compiled %s\n", (int)counters.calls, (int)counters.generic_launches,
         counters.compiles > 0 ? "some" : "none");
}

/* The folder "include" has factor.h. */
static void compile(attnjit_runtime* runtime) {
  const char *option = "-DHALF=3", *folder = "include", *expression = "scale<float>";
  const attnjit_source source = {.struct_size = sizeof source,
                                 .text =
                                     "#include \"factor.h\"\n"
                                     "#warning 100% of a warning\n"
                                     "template <class T> __global__ void scale(T* x) {\n"
                                     "  x[threadIdx.x] *= FACTOR;\n"
                                     "}\n",
                                 .target = "gfx942:sramecc+:xnack-",
                                 .name = "scale",
                                 .options = &option,
                                 .option_count = 1,
                                 .include_dirs = &folder,
                                 .include_dir_count = 1,
                                 .expressions = &expression,
                                 .expression_count = 1};
  attnjit_code* code = NULL;
  check(attnjit_compile(runtime, &source, &code));
  printf("%.3s %s\n%s", (const char*)attnjit_code_data(code) + 1,
         attnjit_code_symbol(code, expression), attnjit_code_log(code));
  attnjit_code_destroy(code);
}

int main(int argc, char** argv) {
  int messages = 0;
  check(attnjit_set_log_callback(count_message, &messages));
  attnjit_runtime* runtime = NULL;
  check(attnjit_runtime_create(NULL, &runtime));
  (argc > 1 && strcmp(argv[1], "compile") == 0 ? compile : call_layers)(runtime);
  attnjit_runtime_destroy(runtime);
  check(attnjit_set_log_callback(NULL, NULL));
  if (messages > 0) puts("logged");
  return 0;
}
