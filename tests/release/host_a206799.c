/* A program of release a206799, which uses every function of that release's header.
 * `attention` makes three kinds of call, and `compile` writes a kernel's code to stdout. */
#include <attnjit/attnjit.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static void check(attnjit_status status) {
  if (status == ATTNJIT_OK) return;
  fprintf(stderr, "attnjit %s: %s\n", attnjit_version(), attnjit_last_error());
  exit((int)status);
}

/* The mock driver runs no kernel, so an address needs no memory behind it. */
static const DLTensor* tensor(int64_t* shape, uint8_t code, uint8_t bits) {
  static DLTensor tensors[32];
  static size_t count;
  DLTensor* t = &tensors[count++];
  *t = (DLTensor){(void*)(count << 28), {kDLROCM, 0}, 4, {code, bits, 1}, shape, NULL, 0};
  return t;
}

static attnjit_attention forward(uint8_t code, uint8_t bits) {
  static int64_t shape[] = {64, 4, 76, 32}, bias_shape[] = {1, 4, 76, 76};
  return (attnjit_attention){.struct_size = sizeof(attnjit_attention),
                             .q = tensor(shape, code, bits),
                             .k = tensor(shape, code, bits),
                             .v = tensor(shape, code, bits),
                             .bias = tensor(bias_shape, code, bits),
                             .out = tensor(shape, code, bits)};
}

static void attend(attnjit_runtime* runtime) {
  int64_t pair_shape[] = {64, 1, 76, 76}, stats_shape[] = {64, 4, 76, 2};
  attnjit_attention calls[] = {forward(kDLBfloat, 16), forward(kDLFloat, 32),
                               forward(kDLFloat, 16)};
  calls[1].mask = tensor(pair_shape, kDLFloat, 32);
  calls[1].precision = ATTNJIT_PRECISION_BF16;

  const attnjit_attention gradients = forward(kDLFloat, 16);
  calls[2].stats = tensor(stats_shape, kDLFloat, 32);
  calls[2].grad_out = gradients.out;
  calls[2].grad_q = gradients.q;
  calls[2].grad_k = gradients.k;
  calls[2].grad_v = gradients.v;
  calls[2].grad_bias = gradients.bias;

  for (int i = 0; i < 3; ++i) {
    size_t bytes = 0;
    check(attnjit_workspace_size(runtime, &calls[i], &bytes));
    check(attnjit_prepare(runtime, &calls[i]));
    check(attnjit_run(runtime, &calls[i], (void*)(1UL << 44), bytes, NULL));
  }
  attnjit_counters counters = {.struct_size = sizeof counters};
  check(attnjit_get_counters(runtime, &counters));
  printf("calls %d, generic %d, compiled %s\n", (int)counters.calls, (int)counters.generic_launches,
         counters.compiles > 0 ? "some" : "none");
}

static void compile(attnjit_runtime* runtime) {
  const attnjit_header header = {"factor.h", "#define FACTOR (2 * HALF)\n"};
  const char* option = "-DHALF=3";
  const attnjit_source source = {
      .struct_size = sizeof source,
      .text =
          "#include \"factor.h\"\n"
          "extern \"C\" __global__ void scale(float* x) { x[threadIdx.x] *= FACTOR; }\n",
      .target = "gfx942",
      .name = "scale",
      .headers = &header,
      .header_count = 1,
      .options = &option,
      .option_count = 1};
  attnjit_code* code = NULL;
  check(attnjit_compile(runtime, &source, &code));
  fwrite(attnjit_code_data(code), 1, attnjit_code_size(code), stdout);
  attnjit_code_destroy(code);
}

int main(int argc, char** argv) {
  const attnjit_options options = {.struct_size = sizeof options};
  attnjit_runtime* runtime = NULL;
  check(attnjit_runtime_create(&options, &runtime));
  (argc > 1 && strcmp(argv[1], "compile") == 0 ? compile : attend)(runtime);
  attnjit_runtime_destroy(runtime);
  return 0;
}
