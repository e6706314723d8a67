/* Running ONNX models from C, and from any language that can call C. Link with `pkg-config --libs
 * faltung`. Later versions only add to this header, so a program need not be built again.
 *
 * Any thread may use a handle, also while others do. No exception leaves these functions. */
#ifndef FALTUNG_C_API_H
#define FALTUNG_C_API_H

/* NOLINTBEGIN(modernize-*, readability-identifier-naming, performance-enum-size): this is C */
#include <dlpack/dlpack.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

typedef enum {
  FALTUNG_OK = 0,
  FALTUNG_ERROR = 1,
  FALTUNG_SHAPE_ERROR = 2,
  FALTUNG_MODEL_ERROR = 3,
  FALTUNG_DEVICE_ERROR = 4,
  FALTUNG_OUT_OF_MEMORY = 5
} faltung_status;

/* Why this thread's last failed call failed. It is valid until the thread's next failure. */
const char* faltung_last_error(void);
const char* faltung_version(void);

typedef struct faltung_model faltung_model;
typedef struct faltung_function faltung_function;

/* An input or an output. Its pointers are valid as long as the model is. */
typedef struct {
  const char* name;
  DLDataType dtype;
  int32_t ndim;         /* -1 if the file does not say */
  const int64_t* shape; /* -1 for a size that is free */
} faltung_value;

/* A call that fails sets its handle to NULL. */
faltung_status faltung_load(const char* path, faltung_model** model);
/* The bytes are not needed afterwards. */
faltung_status faltung_load_bytes(const void* bytes, size_t size, faltung_model** model);
/* NULL is allowed. Functions that were compiled from the model stay valid. */
void faltung_free_model(faltung_model* model);

faltung_status faltung_inputs(const faltung_model* model, const faltung_value** values,
                              size_t* count);
faltung_status faltung_outputs(const faltung_model* model, const faltung_value** values,
                               size_t* count);

/* NULL for `device` means "cpu", and for `math` "default". 0 threads means all that there are. */
faltung_status faltung_compile(const faltung_model* model, const char* device, int threads,
                               const char* math, faltung_function** function);
void faltung_free_function(faltung_function* function);

/* Runs on the caller's buffers. The inputs may have any strides. Each output must be compact CPU
 * memory with the result's type and shape, and none is written unless the call succeeds. */
faltung_status faltung_run(const faltung_function* function, const DLTensor* inputs,
                           size_t input_count, const DLTensor* outputs, size_t output_count);
/* The same for results whose shapes are not known in advance. Free each with its own deleter. */
faltung_status faltung_run_allocating(const faltung_function* function, const DLTensor* inputs,
                                      size_t input_count, DLManagedTensor** outputs,
                                      size_t output_count);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif
/* NOLINTEND(modernize-*, readability-identifier-naming, performance-enum-size) */

#endif
