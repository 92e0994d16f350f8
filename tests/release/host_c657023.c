/* A program of release c657023, which uses all that its header added to the one before.
 * `layers` asks about calls and makes them, `put` stores a value, and `find` prints it. */
#include <attnjit/attnjit.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define COUNT(array) (sizeof(array) / sizeof(array)[0])
#define REQUIRE(condition) require(condition, #condition)

static const DLDevice kDevice = {kDLROCM, 0};
static const DLDataType kBfloat16 = {kDLBfloat, 16, 1};
static int64_t pair[] = {76, 76, 128}, square[] = {128, 128};

static void require(int holds, const char* text) {
  if (holds) return;
  fprintf(stderr, "%s is false: %s\n", text, attnjit_last_error());
  exit(1);
}

/* The mock driver runs no kernel, so an address needs no memory behind it. */
static attnjit_tensor fresh(const char* name, DLDataType dtype, int32_t rank, int64_t* shape) {
  static DLTensor made[32];
  static size_t used;
  made[used] = (DLTensor){(void*)((used + 1) << 28), kDevice, rank, dtype, shape, NULL, 0};
  return (attnjit_tensor){name, &made[used++]};
}

static attnjit_tensor weight(const char* name) { return fresh(name, kBfloat16, 2, square); }

static attnjit_call call_of(const char* operation, const attnjit_tensor* tensors, size_t count) {
  return (attnjit_call){.struct_size = sizeof(attnjit_call),
                        .operation = operation,
                        .tensors = tensors,
                        .tensor_count = count};
}

static void run(attnjit_runtime* runtime, const attnjit_call* call) {
  size_t bytes = 0;
  REQUIRE(attnjit_call_workspace_size(runtime, call, &bytes) == ATTNJIT_OK);
  REQUIRE(attnjit_call_load(runtime, call) == ATTNJIT_OK);
  REQUIRE(attnjit_call_run(runtime, call, (void*)(1UL << 44), bytes, NULL) == ATTNJIT_OK);
}

static void ask(attnjit_runtime* runtime) {
  size_t index = 0;
  for (const char* name = attnjit_operation_name(0); name; name = attnjit_operation_name(++index)) {
    const char* schema = NULL;
    REQUIRE(attnjit_schema(name, &schema) == ATTNJIT_OK && strstr(schema, "\"tensors\""));
  }
  REQUIRE(index >= 22);
  const attnjit_scalar sizes[] = {{"channels", 128}, {"hidden", 512}};
  REQUIRE(attnjit_supports_sizes("pack_transition", sizes, COUNT(sizes)) == ATTNJIT_OK);
  void* handler = NULL;
  REQUIRE(attnjit_xla_handler(runtime, kDLROCM, &handler) == ATTNJIT_OK && handler);
}

static void run_packed_transition(attnjit_runtime* runtime) {
  attnjit_tensor weights[] = {
      weight("a_weight"), weight("b_weight"), weight("out_weight"), {"packed_weights", NULL}};
  const attnjit_call pack = call_of("pack_transition", weights, COUNT(weights));
  static attnjit_shape shape;
  REQUIRE(attnjit_supports(&pack, "gfx942") == ATTNJIT_OK);
  REQUIRE(attnjit_output_shape(&pack, NULL, "packed_weights", &shape) == ATTNJIT_OK);
  weights[3] = fresh("packed_weights", shape.dtype, shape.rank, shape.extents);
  run(runtime, &pack);

  const attnjit_tensor tensors[] = {fresh("x", kBfloat16, 3, pair),
                                    fresh("out", kBfloat16, 3, pair), weights[3]};
  const attnjit_call transition = call_of("transition", tensors, COUNT(tensors));
  run(runtime, &transition);
}

static void run_trimul_in_parts(attnjit_runtime* runtime) {
  const attnjit_tensor tensors[] = {fresh("x", kBfloat16, 3, pair),
                                    fresh("out", kBfloat16, 3, pair),
                                    weight("a_weight"),
                                    weight("a_gate_weight"),
                                    weight("b_weight"),
                                    weight("b_gate_weight"),
                                    weight("gate_weight"),
                                    weight("out_weight")};
  attnjit_call trimul = call_of("trimul", tensors, COUNT(tensors));
  attnjit_product product;
  size_t count = 0;
  REQUIRE(attnjit_call_products(&trimul, &product, 1, &count) == ATTNJIT_OK && count > 0);
  REQUIRE(product.matrices > 0 && product.m >= 76 && product.a != product.c);
  for (trimul.part = 1; trimul.part <= count + 1; ++trimul.part) run(runtime, &trimul);
}

int main(int argc, char** argv) {
  attnjit_runtime* runtime = NULL;
  REQUIRE(argc == 2 && attnjit_runtime_create(NULL, &runtime) == ATTNJIT_OK);
  if (strcmp(argv[1], "put") == 0) {
    REQUIRE(attnjit_put_value(runtime, kDevice, "my choice", "n=76", "100% mine") == ATTNJIT_OK);
  } else if (strcmp(argv[1], "find") == 0) {
    char value[ATTNJIT_VALUE_SIZE];
    REQUIRE(attnjit_find_value(runtime, kDevice, "my choice", "n=76", value) == ATTNJIT_OK);
    puts(value);
  } else {
    ask(runtime);
    run_packed_transition(runtime);
    run_trimul_in_parts(runtime);
    attnjit_counters counters = {.struct_size = sizeof counters, .tiles_improved = 7};
    REQUIRE(attnjit_get_counters(runtime, &counters) == ATTNJIT_OK);
    printf("compiled %s, improved %d\n", counters.compiles > 0 ? "some" : "none",
           (int)counters.tiles_improved);
  }
  attnjit_runtime_destroy(runtime);
  return 0;
}
