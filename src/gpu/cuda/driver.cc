#include "gpu/cuda/driver.h"

#include <mutex>

#include "gpu/cuda/blas.h"
#include "gpu/cuda/compiler.h"
#include "gpu/cuda/cudnn.h"

namespace faltung::gpu::cuda {
namespace {

// That of cuMemAlloc's buffers.
constexpr Int kAlignment = 256;

class CuProgram final : public Program {
 public:
  CuProgram(const Queue& queue, const std::string& image, const std::string& name) : queue_(queue) {
    const Current current(queue.context);
    CUmodule module = nullptr;
    FALTUNG_CALL(Cuda, cuModuleLoadData, &module, image.c_str());
    module_ = own(queue.context, module, loaded<Cuda>().cuModuleUnload);
    FALTUNG_CALL(Cuda, cuModuleGetFunction, &function_, module, name.c_str());
    FALTUNG_CALL(Cuda, cuFuncGetAttribute, &largest_group_, CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK,
                 function_);
  }

  Int largest_group() const override { return largest_group_; }

  void launch(std::span<const Argument> arguments, const std::array<Int, 3>& groups, Int width,
              Int height) override {
    places_.clear();
    const auto add = [&]<class T>(const T& value) {
      if constexpr (std::is_same_v<T, Address>) {
        places_.insert(places_.end(), {static_cast<const void*>(&value.buffer), &value.offset});
      } else {
        places_.push_back(&value);
      }
    };
    for (const Argument& argument : arguments) std::visit(add, argument);
    const Current current(queue_.context);
    FALTUNG_CALL(Cuda, cuLaunchKernel, function_, groups[0], groups[1], groups[2], width, height, 1,
                 0, queue_.stream, const_cast<void**>(places_.data()), nullptr);
  }

 private:
  Queue queue_;
  Owned<CUmodule> module_;
  CUfunction function_ = nullptr;
  int largest_group_ = 0;
  /// Where the value of each of the kernel's parameters is.
  std::vector<const void*> places_;
};

class CuRecording final : public Recording {
 public:
  CuRecording(const Queue& queue, CUgraph graph) : queue_(queue) {
    CUgraphExec executable = nullptr;
    FALTUNG_CALL(Cuda, cuGraphInstantiateWithFlags, &executable, graph, 0);
    executable_ = own(queue.context, executable, loaded<Cuda>().cuGraphExecDestroy);
  }

  void launch() override {
    const Current current(queue_.context);
    FALTUNG_CALL(Cuda, cuGraphLaunch, executable_.get(), queue_.stream);
  }

 private:
  Queue queue_;
  Owned<CUgraphExec> executable_;
};

class CuDriver final : public Driver {
 public:
  explicit CuDriver(const Hardware& hardware) : architecture_(hardware.architecture) {
    const Cuda& cuda = loaded<Cuda>();
    // The primary context is the one that PyTorch and all users of CUDA's runtime share.
    FALTUNG_CALL(Cuda, cuDevicePrimaryCtxRetain, &queue_.context, hardware.device);
    context_ = {queue_.context, [device = hardware.device](CUcontext /*context*/) {
                  loaded<Cuda>().cuDevicePrimaryCtxRelease(device);
                }};
    const Current current(queue_.context);
    FALTUNG_CALL(Cuda, cuStreamCreate, &queue_.stream, CU_STREAM_NON_BLOCKING);
    stream_ = own(queue_.context, queue_.stream, cuda.cuStreamDestroy);
    CUevent event = nullptr;
    FALTUNG_CALL(Cuda, cuEventCreate, &event, CU_EVENT_DISABLE_TIMING);
    event_ = own(queue_.context, event, cuda.cuEventDestroy);
    blas_.emplace(queue_);
    if (hardware.without_cudnn.empty()) planner_ = open_cudnn(queue_);

    std::size_t bytes = 0;
    FALTUNG_CALL(Cuda, cuDeviceTotalMem, &bytes, hardware.device);
    properties_ = {
        .target = {},
        .identity = text("{}\n{}", hardware.description, compiler_settings()),
        .memory_bytes = static_cast<Int>(bytes),
        .largest_buffer = static_cast<Int>(bytes),
        .alignment = kAlignment,
        .subnormals = true,
        .tensor_cores = architecture_ >= 80,
        .without_cudnn = planner_ ? "" : text("is not available: {}", hardware.without_cudnn)};
  }

  const Properties& properties() const override { return properties_; }

  void* allocate(Int bytes) override {
    const std::scoped_lock lock(capture_);
    const Current current(queue_.context);
    return allocate_buffer(bytes);
  }
  void release(void* buffer) noexcept override {
    const std::scoped_lock lock(capture_);
    quietly(queue_.context, [&] {
      // cuMemFree does not promise to wait for what still reads the buffer.
      finish();
      free_buffer(buffer);
    });
  }

  void upload(const void* from, Address to, Int bytes) override {
    const Current current(queue_.context);
    FALTUNG_CALL(Cuda, cuMemcpyHtoDAsync, pointer(to), from, bytes, queue_.stream);
    finish();
  }
  void download(Address from, void* to, Int bytes) override {
    const Current current(queue_.context);
    FALTUNG_CALL(Cuda, cuMemcpyDtoHAsync, to, pointer(from), bytes, queue_.stream);
    finish();
  }
  void copy(Address from, Address to, Int bytes) override {
    const Current current(queue_.context);
    FALTUNG_CALL(Cuda, cuMemcpyDtoDAsync, pointer(to), pointer(from), bytes, queue_.stream);
  }

  std::string compile(const std::string& source) override {
    return compile_kernel(source, architecture_);
  }
  std::unique_ptr<Program> load(const std::string& binary, const std::string& kernel) override {
    return std::make_unique<CuProgram>(queue_, binary, kernel);
  }
  void gemm(const Gemm& product, Address a, Address b, Address c) override {
    const Current current(queue_.context);
    Gemm allowed = product;
    if (!properties_.tensor_cores) allowed.factors = Factors::exact;
    blas_->multiply(allowed, a, b, c);
  }
  Offers convolutions(const ConvProblem& problem) override {
    return [context = queue_.context, next = planner_(problem)] {
      const Current current(context);
      return next();
    };
  }

  void finish() override {
    const Current current(queue_.context);
    FALTUNG_CALL(Cuda, cuStreamSynchronize, queue_.stream);
  }
  void follow_others() override {
    const Current current(queue_.context);
    // NOLINTNEXTLINE(performance-no-int-to-ptr)
    FALTUNG_CALL(Cuda, cuEventRecord, event_.get(), CU_STREAM_LEGACY);
    FALTUNG_CALL(Cuda, cuStreamWaitEvent, queue_.stream, event_.get(), CU_EVENT_WAIT_DEFAULT);
  }
  void finish_others() override {
    const Current current(queue_.context);
    FALTUNG_CALL(Cuda, cuCtxSynchronize);
  }

  bool records() const override { return true; }
  std::unique_ptr<Recording> record(const std::function<void()>& launches) override {
    const Cuda& cuda = loaded<Cuda>();
    const std::scoped_lock lock(capture_);
    const Current current(queue_.context);
    // The other modes would forbid calls that other libraries in the process have a right to make.
    FALTUNG_CALL(Cuda, cuStreamBeginCapture, queue_.stream, CU_STREAM_CAPTURE_MODE_RELAXED);
    std::exception_ptr failure;
    try {
      launches();
    } catch (...) {
      failure = std::current_exception();
    }
    // The stream runs nothing until its capture has ended.
    CUgraph graph = nullptr;
    const CUresult status = cuda.cuStreamEndCapture(queue_.stream, &graph);
    const Owned<CUgraph> owner = own(queue_.context, graph, cuda.cuGraphDestroy);
    if (failure) std::rethrow_exception(failure);
    cuda.check(status, "cuStreamEndCapture");
    return std::make_unique<CuRecording>(queue_, graph);
  }

 private:
  int architecture_;
  Queue queue_{};
  Owned<CUcontext> context_;
  Owned<CUstream> stream_;
  Owned<CUevent> event_;
  std::optional<Blas> blas_;
  Planner planner_;
  Properties properties_;
  /// Held while the stream records, which another thread would spoil by waiting for it.
  std::mutex capture_;
};

}  // namespace

std::unique_ptr<Driver> open(const Hardware& hardware) {
  return std::make_unique<CuDriver>(hardware);
}

}  // namespace faltung::gpu::cuda
