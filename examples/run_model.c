/* Lists an ONNX model's inputs, runs it on ones, and prints its first results.
 *
 *   cc -std=c99 run_model.c $(pkg-config --cflags --libs faltung) -o run_model
 *   ./run_model model.onnx
 */
#include <faltung/c_api.h>
#include <stdio.h>
#include <stdlib.h>

enum { kMostAxes = 32, kShown = 5 };

static void check(faltung_status status) {
  if (status == FALTUNG_OK) return;
  fprintf(stderr, "%s\n", faltung_last_error());
  exit(status);
}

static int64_t element_count(const DLTensor* x) {
  int64_t count = 1;
  for (int i = 0; i < x->ndim; ++i) count *= x->shape[i];
  return count;
}

int main(int argc, char** argv) {
  faltung_model* model;
  faltung_function* function;
  const faltung_value *inputs, *outputs;
  size_t input_count, output_count;
  check(faltung_load(argc == 2 ? argv[1] : NULL, &model));
  check(faltung_inputs(model, &inputs, &input_count));
  check(faltung_outputs(model, &outputs, &output_count));
  if (input_count != 1 || output_count != 1 || inputs[0].ndim < 0 ||
      outputs[0].dtype.code != kDLFloat || outputs[0].dtype.bits != 32) {
    fprintf(stderr, "this example needs one input of a known rank, and one float32 output\n");
    return 1;
  }
  check(faltung_compile(model, NULL, 0, NULL, &function));

  int64_t shape[kMostAxes];
  for (int i = 0; i < inputs[0].ndim; ++i) shape[i] = inputs[0].shape[i] < 0 ? 1 : inputs[0].shape[i];
  DLTensor x = {NULL, {kDLCPU, 0}, inputs[0].ndim, {kDLFloat, 32, 1}, shape, NULL, 0};
  float* ones = malloc(element_count(&x) * sizeof(float));
  for (int64_t i = 0; i < element_count(&x); ++i) ones[i] = 1;
  x.data = ones;

  DLManagedTensor* y;
  check(faltung_run_allocating(function, &x, 1, &y, 1));
  printf("%s -> %s:", inputs[0].name, outputs[0].name);
  for (int64_t i = 0; i < element_count(&y->dl_tensor) && i < kShown; ++i)
    printf(" %g", ((const float*)y->dl_tensor.data)[i]);
  printf("\n");

  y->deleter(y);
  free(ones);
  faltung_free_function(function);
  faltung_free_model(model);
  return 0;
}
