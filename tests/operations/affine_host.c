/* Calls channel_affine, and prints its result. The simulated GPU works on the host's memory. */
#include <attnjit/attnjit.h>
#include <stdio.h>
#include <stdlib.h>

static void check(attnjit_status status) {
  if (status == ATTNJIT_OK) return;
  fprintf(stderr, "%s\n", attnjit_last_error());
  exit((int)status);
}

int main(void) {
  static _Alignas(16) float x[2][3] = {{1, 2, 3}, {4, 5, 6}}, weight[] = {1, 10, 100}, out[2][3];
  int64_t shape[] = {2, 3};
  const DLDevice gpu = {kDLROCM, 0};
  const DLTensor x_view = {x, gpu, 2, {kDLFloat, 32, 1}, shape};
  const DLTensor weight_view = {weight, gpu, 1, {kDLFloat, 32, 1}, shape + 1};
  attnjit_tensor tensors[] = {{"x", &x_view}, {"weight", &weight_view}, {"out", NULL}};
  const attnjit_scalar gain = {"gain", 2};
  const attnjit_call call = {sizeof call, "channel_affine", tensors, 3, &gain, 1};

  attnjit_shape found;
  check(attnjit_supports(&call, NULL));
  check(attnjit_output_shape(&call, NULL, "out", &found));
  const DLTensor out_view = {out, gpu, found.rank, found.dtype, found.extents};
  tensors[2].tensor = &out_view;

  attnjit_runtime* runtime = NULL;
  check(attnjit_runtime_create(NULL, &runtime));
  check(attnjit_call_run(runtime, &call, NULL, 0, NULL));
  attnjit_runtime_destroy(runtime);
  for (int i = 0; i < 6; ++i) printf("%g ", out[i / 3][i % 3]);
  return 0;
}
