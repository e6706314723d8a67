// Every product goes through the one batched routine, since CLBlast builds a large program for each
// routine. In CLBlast 1.5 that routine is silently wrong in two cases, which are kept from it here:
// matrices that need no padding are read from the start of their buffer, whatever their offset; and
// the register-tiled kernel (GEMMK=1) runs past sizes that its tiles do not divide.
#include "gpu/opencl/blas.h"

#include <clblast.h>

#include <numeric>

namespace faltung::gpu::opencl {
namespace {

using clblast::Precision;
using Parameters = std::unordered_map<std::string, std::size_t>;

// CLBlast's own choices for a GPU need work-groups of up to this size.
constexpr std::size_t kTunedGroupSize = 256;
// Of float32, in an AVX2 vector.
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

/// Matrices as a buffer of their own: a sub-buffer, or failing that a copy. Never the whole buffer,
/// since a kernel may not be given that together with a part of it.
class Operand {
 public:
  Operand(cl_context context, cl_command_queue queue, Int alignment, Address at, std::size_t bytes)
      : queue_(queue),
        whole_(static_cast<cl_mem>(at.buffer)),
        region_{std::size_t(at.offset), bytes},
        is_copy_(at.offset % alignment != 0) {
    if (is_copy_) {
      own_.reset(
          create("clCreateBuffer", clCreateBuffer, context, CL_MEM_READ_WRITE, bytes, nullptr));
      copy(whole_, region_.origin, own_.get(), 0);
    } else {
      own_.reset(create("clCreateSubBuffer", clCreateSubBuffer, whole_, CL_MEM_READ_WRITE,
                        CL_BUFFER_CREATE_TYPE_REGION, &region_));
    }
  }

  cl_mem get() const { return own_.get(); }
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
  bool is_copy_;
  Buffer own_;
};

}  // namespace

Blas::Blas(cl_device_id device, cl_context context, cl_command_queue queue, Target& target)
    : context_(context),
      queue_(queue),
      alignment_(device_info<cl_uint>(device, CL_DEVICE_MEM_BASE_ADDR_ALIGN) / 8) {
  const bool is_tuned =
      !is_cpu(device) &&
      device_info<std::size_t>(device, CL_DEVICE_MAX_WORK_GROUP_SIZE) >= kTunedGroupSize;
  // In that form CLBlast needs none of its other kernels, with their larger work-groups.
  target.transposes = is_tuned;
  for (const Precision precision : {Precision::kSingle, Precision::kDouble}) {
    if (precision == Precision::kDouble && !target.float64) continue;
    if (!is_tuned) use_register_tiles(device, precision);
    Parameters used;
    check_blas(clblast::RetrieveParameters(device, "Xgemm", precision, used), "RetrieveParameters");
    if (used["GEMMK"] == 0) continue;
    wants_rows_[precision == Precision::kDouble ? 1 : 0] = true;
    target.m_multiple = target.n_multiple =
        std::lcm<Int, Int>(target.m_multiple, std::lcm(used["MWG"], used["NWG"]));
    target.k_multiple =
        std::lcm<Int, Int>(target.k_multiple, std::lcm(used["KWG"] * used["KREG"], used["VWM"]));
  }
}

std::string Blas::version() {
  return text("CLBlast {}.{}.{}", CLBLAST_VERSION_MAJOR, CLBLAST_VERSION_MINOR,
              CLBLAST_VERSION_PATCH);
}

bool Blas::uses_mad(cl_device_id device) {
  // Its sources define USE_CL_MAD for the GPUs of these two, and no option takes that back.
  constexpr cl_uint kAmd = 0x1002;
  constexpr cl_uint kQualcomm = 0x5143;
  const auto vendor = device_info<cl_uint>(device, CL_DEVICE_VENDOR_ID);
  return !is_cpu(device) && (vendor == kAmd || vendor == kQualcomm);
}

void Blas::multiply(const Gemm& gemm, Address a, Address b, Address c) const {
  const Int k = gemm.k;
  if (gemm.batch * std::max({gemm.m * k, k * gemm.n, gemm.m * gemm.n}) >
      std::numeric_limits<int>::max()) {
    fail<DeviceError>(
        "CLBlast takes under 2^31 elements, but these are {} products of {}x{} by {}x{}",
        gemm.batch, gemm.m, k, k, gemm.n);
  }
  const bool is_double = gemm.dtype == DType::float64;
  const std::size_t each = gemm.batch * (is_double ? sizeof(double) : sizeof(float));
  const Operand a_buffer(context_, queue_, alignment_, a, each * gemm.m * k);
  const Operand b_buffer(context_, queue_, alignment_, b, each * k * gemm.n);
  const Operand result(context_, queue_, alignment_, c, each * gemm.m * gemm.n);

  struct Factor {
    cl_mem buffer;
    Int side, pitch;
    clblast::Transpose transpose;
  };
  using enum clblast::Transpose;
  Factor left{a_buffer.get(), gemm.m, gemm.transpose_a ? gemm.m : k, gemm.transpose_a ? kYes : kNo};
  Factor right{b_buffer.get(), gemm.n, gemm.transpose_b ? k : gemm.n,
               gemm.transpose_b ? kYes : kNo};
  // A row-major a b is a column-major b a. In the order that it wants, CLBlast transposes least.
  const bool by_rows = wants_rows_[is_double ? 1 : 0];
  if (!by_rows) std::swap(left, right);
  const auto run = [&]<class T>(T one) {
    cl_command_queue queue = queue_;
    return clblast::GemmStridedBatched<T>(
        by_rows ? clblast::Layout::kRowMajor : clblast::Layout::kColMajor, left.transpose,
        right.transpose, left.side, right.side, k, one, left.buffer, 0, left.pitch, left.side * k,
        right.buffer, 0, right.pitch, right.side * k, gemm.accumulates ? one : 0, result.get(), 0,
        gemm.n, gemm.m * gemm.n, gemm.batch, &queue);
  };
  check_blas(is_double ? run(1.0) : run(1.0F), "GemmStridedBatched");
  result.write_back();
}

}  // namespace faltung::gpu::opencl
