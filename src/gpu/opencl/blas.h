// Matrix products through CLBlast.
#pragma once

#include "gpu/driver.h"
#include "gpu/opencl/api.h"

namespace faltung::gpu::opencl {

/// Chooses CLBlast's kernel for the device, and sets what it asks of a product in `target`.
void prepare_blas(cl_device_id device, Target& target);

/// `alignment` is that of the device's sub-buffers.
void multiply(cl_context context, cl_command_queue queue, Int alignment, const Gemm& gemm,
              Address a, Address b, Address c);

}  // namespace faltung::gpu::opencl
