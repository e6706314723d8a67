// Every product goes through the one batched routine, since CLBlast builds a large program for each
// routine. In CLBlast 1.5 that routine is silently wrong in two cases, which are kept from it here:
// matrices that need no padding are read from the start of their buffer, whatever their offset; and
// the register-tiled kernel (GEMMK=1) runs past sizes that its tiles do not divide.
#include "gpu/opencl/blas.h"

#include <clblast.h>

namespace faltung::gpu::opencl {
namespace {

using clblast::Precision;
using Parameters = std::unordered_map<std::string, std::size_t>;

// CLBlast's own choices for a GPU need work-groups of up to this size.
constexpr std::size_t kTunedGroupSize = 256;
// The side of a product's tile on a CPU: two AVX2 vectors of float32.
constexpr std::size_t kTile = 16;
constexpr std::size_t kLanes = 8;

void check_blas(clblast::StatusCode status, std::string_view call) {
  check(static_cast<cl_int>(status), text("CLBlast's {}", call));
}

/// CLBlast's defaults stage tiles in local memory, which on a CPU is ten times slower than this:
/// each item is a work-group of its own, and keeps 4 rows of 2 vectors in registers.
void use_register_tiles(cl_device_id device, Precision precision) {
  const std::size_t lanes = precision == Precision::kSingle ? kLanes : kLanes / 2;
  const Parameters tiles = {{"GEMMK", 1}, {"MWG", 2 * lanes}, {"NWG", 4},     {"KWG", 1},
                            {"KWI", 1},   {"KREG", 1},        {"MDIMA", 1},   {"MDIMC", 1},
                            {"NDIMB", 1}, {"NDIMC", 1},       {"VWM", lanes}, {"VWN", 1},
                            {"SA", 0},    {"SB", 0},          {"STRM", 0},    {"STRN", 0}};
  check_blas(clblast::OverrideParameters(device, "Xgemm", precision, tiles), "OverrideParameters");
  check_blas(clblast::OverrideParameters(device, "GemmRoutine", precision,
                                         {{"XGEMM_MIN_INDIRECT_SIZE", 0}}),
             "OverrideParameters");
}

/// Matrices as a buffer that starts with them: their own, a sub-buffer, or failing that a copy.
class Operand {
 public:
  Operand(cl_context context, cl_command_queue queue, Int alignment, Address at, std::size_t bytes)
      : queue_(queue),
        whole_(static_cast<cl_mem>(at.buffer)),
        region_{std::size_t(at.offset), bytes} {
    if (at.offset == 0) return;
    is_copy_ = at.offset % alignment != 0;
    if (is_copy_) {
      own_.reset(
          create("clCreateBuffer", clCreateBuffer, context, CL_MEM_READ_WRITE, bytes, nullptr));
      copy(whole_, region_.origin, own_.get(), 0);
    } else {
      own_.reset(create("clCreateSubBuffer", clCreateSubBuffer, whole_, CL_MEM_READ_WRITE,
                        CL_BUFFER_CREATE_TYPE_REGION, &region_));
    }
  }

  cl_mem get() const { return own_ ? own_.get() : whole_; }
  void write_back() const {
    if (is_copy_) copy(own_.get(), 0, whole_, region_.origin);
  }

 private:
  void copy(cl_mem from, std::size_t from_offset, cl_mem to, std::size_t to_offset) const {
    check(clEnqueueCopyBuffer(queue_, from, to, from_offset, to_offset, region_.size, 0, nullptr,
                              nullptr),
          "clEnqueueCopyBuffer");
  }

  cl_command_queue queue_;
  cl_mem whole_;
  cl_buffer_region region_;
  bool is_copy_ = false;
  Buffer own_;
};

}  // namespace

void prepare_blas(cl_device_id device, Target& target) {
  const bool is_gpu = (device_info<cl_device_type>(device, CL_DEVICE_TYPE) &
                       ~CL_DEVICE_TYPE_DEFAULT) != CL_DEVICE_TYPE_CPU;
  const bool is_tuned =
      is_gpu && device_info<std::size_t>(device, CL_DEVICE_MAX_WORK_GROUP_SIZE) >= kTunedGroupSize;
  if (!is_tuned) {
    // In this form CLBlast needs none of its other kernels, with their larger work-groups.
    target.m_multiple = target.n_multiple = kTile;
    target.transposes = false;
  }
  for (const Precision precision : {Precision::kSingle, Precision::kDouble}) {
    if (precision == Precision::kDouble && !target.float64) continue;
    if (!is_tuned) use_register_tiles(device, precision);
    Parameters used;
    check_blas(clblast::RetrieveParameters(device, "Xgemm", precision, used), "RetrieveParameters");
    if (used["GEMMK"] == 0) continue;
    target.k_multiple =
        std::max<Int>({target.k_multiple, Int(used["KWG"] * used["KREG"]), Int(used["VWM"])});
  }
}

void multiply(cl_context context, cl_command_queue queue, Int alignment, const Gemm& gemm,
              Address a, Address b, Address c) {
  const auto [dtype, batch, m, n, k, transpose_a, transpose_b, accumulates, allows_tf32] = gemm;
  if (batch * std::max({m * k, k * n, m * n}) > std::numeric_limits<int>::max()) {
    fail<DeviceError>(
        "CLBlast takes under 2^31 elements, but these are {} products of {}x{} by {}x{}", batch, m,
        k, k, n);
  }
  const std::size_t each = batch * (dtype == DType::float64 ? sizeof(double) : sizeof(float));
  const Operand left(context, queue, alignment, a, each * gemm.m * gemm.k);
  const Operand right(context, queue, alignment, b, each * gemm.k * gemm.n);
  const Operand result(context, queue, alignment, c, each * gemm.m * gemm.n);
  const auto run = [&, &g = gemm]<class T>(T one) {
    using clblast::Transpose;
    return clblast::GemmStridedBatched<T>(
        clblast::Layout::kRowMajor, g.transpose_a ? Transpose::kYes : Transpose::kNo,
        g.transpose_b ? Transpose::kYes : Transpose::kNo, g.m, g.n, g.k, one, left.get(), 0,
        g.transpose_a ? g.m : g.k, g.m * g.k, right.get(), 0, g.transpose_b ? g.k : g.n, g.k * g.n,
        g.accumulates ? one : 0, result.get(), 0, g.n, g.m * g.n, g.batch, &queue);
  };
  check_blas(dtype == DType::float64 ? run(1.0) : run(1.0F), "GemmStridedBatched");
  result.write_back();
}

}  // namespace faltung::gpu::opencl
