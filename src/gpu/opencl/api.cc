#include "gpu/opencl/api.h"

namespace faltung::gpu::opencl {
namespace {

/// The statuses that a correct program can meet. Any other has only its number.
std::string_view name_of(cl_int status) {
#define FALTUNG_STATUS(name) \
  case name: return #name " ";
  switch (status) {
    FALTUNG_STATUS(CL_DEVICE_NOT_AVAILABLE)
    FALTUNG_STATUS(CL_COMPILER_NOT_AVAILABLE)
    FALTUNG_STATUS(CL_MEM_OBJECT_ALLOCATION_FAILURE)
    FALTUNG_STATUS(CL_OUT_OF_RESOURCES)
    FALTUNG_STATUS(CL_OUT_OF_HOST_MEMORY)
    FALTUNG_STATUS(CL_BUILD_PROGRAM_FAILURE)
    FALTUNG_STATUS(CL_EXEC_STATUS_ERROR_FOR_EVENTS_IN_WAIT_LIST)
    FALTUNG_STATUS(CL_INVALID_COMMAND_QUEUE)
    FALTUNG_STATUS(CL_INVALID_BINARY)
    FALTUNG_STATUS(CL_INVALID_BUILD_OPTIONS)
    FALTUNG_STATUS(CL_INVALID_WORK_GROUP_SIZE)
    FALTUNG_STATUS(CL_INVALID_BUFFER_SIZE)
    default: return "status ";
  }
#undef FALTUNG_STATUS
}

}  // namespace

void check(cl_int status, std::string_view call) {
  if (status != CL_SUCCESS)
    fail<DeviceError>("{} failed with {}({})", call, name_of(status), status);
}

}  // namespace faltung::gpu::opencl
