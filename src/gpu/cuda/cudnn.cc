#include "gpu/cuda/cudnn.h"

#include <cfloat>
#include <deque>

#include "gpu/cuda/cudnn_api.h"

namespace faltung::gpu::cuda {
namespace {

using Role = Convolution::Role;
using Note = cudnnBackendNumericalNote_t;

// The engine that takes every plain convolution, and computes each output by itself.
constexpr Int kGeneralEngine = 0;

// Planning for a described device, by the numbers of its names, which headers before 9.8 lack.
constexpr auto kDeviceDescriptor = static_cast<cudnnBackendDescriptorType_t>(38);
constexpr auto kDeviceJson = static_cast<Descriptor::Name>(2702);
constexpr auto kHeuristicDevice = static_cast<Descriptor::Name>(204);
constexpr auto kPlanDevice = static_cast<Descriptor::Name>(407);

/// What convolutions are planned for: a handle on a GPU, or else only the description of one.
struct Site {
  CUcontext context;
  std::shared_ptr<cudnnContext> handle;
  std::optional<Descriptor> device;
};

int version_number() {
  const auto part = [](libraryPropertyType which) {
    int value = 0;
    FALTUNG_CALL(Cudnn, cudnnGetProperty, which, &value);
    return value;
  };
  return 10000 * part(MAJOR_VERSION) + 100 * part(MINOR_VERSION) + part(PATCH_LEVEL);
}

/// A tensor's identifier in the graph. The values between operations come after the roles.
Int uid(int role) { return role + 1; }

cudnnDataType_t type_of(const ConvProblem& problem) {
  return problem.dtype == DType::float64 ? CUDNN_DATA_DOUBLE : CUDNN_DATA_FLOAT;
}

Descriptor tensor(const ConvProblem& problem, const ConvProblem::Array& array, int role) {
  return Descriptor(CUDNN_BACKEND_TENSOR_DESCRIPTOR, "a tensor")
      .set(CUDNN_ATTR_TENSOR_DATA_TYPE, type_of(problem))
      .set(CUDNN_ATTR_TENSOR_DIMENSIONS, array.shape)
      .set(CUDNN_ATTR_TENSOR_STRIDES, array.strides)
      .set(CUDNN_ATTR_TENSOR_UNIQUE_ID, uid(role))
      .set(CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT, ConvProblem::kAlignment)
      .set(CUDNN_ATTR_TENSOR_IS_VIRTUAL, role >= Role::kRoles)
      .finalize();
}

/// One value for each channel, in y's layout. cuDNN tells a layout by its strides, also on axes
/// of 1.
ConvProblem::Array bias_of(const ConvProblem::Array& y) {
  const Int channels = y.shape[1];
  ConvProblem::Array bias{Extents(y.shape.size(), 1),
                          Extents(y.shape.size(), y.strides.back() == 1 ? 1 : channels)};
  bias.shape[1] = bias.strides[0] = channels;
  bias.strides[1] = 1;
  return bias;
}

/// What one pass calls its operation and that operation's attributes.
struct PassNames {
  cudnnBackendDescriptorType_t operation;
  Descriptor::Name x, w, y, window, alpha, beta;
};
// In the order of ConvProblem::Result.
constexpr std::array<PassNames, 3> kPasses = {{
    {CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR,
     CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_X, CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_W,
     CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_Y, CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_CONV_DESC,
     CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_ALPHA, CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_BETA},
    {CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_DATA_DESCRIPTOR,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_DX, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_W,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_DY,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_CONV_DESC,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_ALPHA,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_BETA},
    {CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_FILTER_DESCRIPTOR,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_X, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_DW,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_DY,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_CONV_DESC,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_ALPHA,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_BETA},
}};

Descriptor convolve(const ConvProblem& problem, const Descriptor& y) {
  const Descriptor window =
      Descriptor(CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR, "a window")
          .set(CUDNN_ATTR_CONVOLUTION_COMP_TYPE, type_of(problem))
          .set(CUDNN_ATTR_CONVOLUTION_CONV_MODE, CUDNN_CROSS_CORRELATION)
          .set(CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS, std::ssize(problem.stride))
          .set(CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS, problem.padding)
          .set(CUDNN_ATTR_CONVOLUTION_POST_PADDINGS, problem.padding)
          .set(CUDNN_ATTR_CONVOLUTION_DILATIONS, problem.dilation)
          .set(CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES, problem.stride)
          .finalize();
  const PassNames& names = kPasses[static_cast<std::size_t>(problem.result)];
  Descriptor operation(names.operation, "a convolution");
  operation.set(names.x, tensor(problem, problem.x, Role::x))
      .set(names.w, tensor(problem, problem.w, Role::w))
      .set(names.y, y)
      .set(names.window, window);
  if (problem.dtype == DType::float64)
    return operation.set(names.alpha, 1.0).set(names.beta, 0.0).finalize();
  return operation.set(names.alpha, 1.0F).set(names.beta, 0.0F).finalize();
}

/// to = from + addend, or without one, to = relu(from). Only float32 has an epilogue.
Descriptor pointwise(const Descriptor& from, const std::optional<Descriptor>& addend,
                     const Descriptor& to) {
  Descriptor function(CUDNN_BACKEND_POINTWISE_DESCRIPTOR, "a function");
  function.set(CUDNN_ATTR_POINTWISE_MODE, addend ? CUDNN_POINTWISE_ADD : CUDNN_POINTWISE_RELU_FWD)
      .set(CUDNN_ATTR_POINTWISE_MATH_PREC, CUDNN_DATA_FLOAT);
  if (!addend) {
    // An upper clip of FLT_MAX is how cuDNN is told that there is none.
    function.set(CUDNN_ATTR_POINTWISE_NAN_PROPAGATION, CUDNN_PROPAGATE_NAN)
        .set(CUDNN_ATTR_POINTWISE_RELU_LOWER_CLIP, 0.0)
        .set(CUDNN_ATTR_POINTWISE_RELU_UPPER_CLIP, double{FLT_MAX})
        .set(CUDNN_ATTR_POINTWISE_RELU_LOWER_CLIP_SLOPE, 0.0);
  }
  Descriptor operation(CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR, "an epilogue");
  operation.set(CUDNN_ATTR_OPERATION_POINTWISE_PW_DESCRIPTOR, function.finalize())
      .set(CUDNN_ATTR_OPERATION_POINTWISE_XDESC, from)
      .set(CUDNN_ATTR_OPERATION_POINTWISE_YDESC, to)
      .set(CUDNN_ATTR_OPERATION_POINTWISE_ALPHA1, 1.0F)
      .set(CUDNN_ATTR_OPERATION_POINTWISE_ALPHA2, 1.0F);
  if (addend) operation.set(CUDNN_ATTR_OPERATION_POINTWISE_BDESC, *addend);
  return operation.finalize();
}

/// The convolution and then its epilogue, in the order in which precompiled engines know it.
Descriptor graph_of(const Site& site, const ConvProblem& problem) {
  std::vector<std::optional<Descriptor>> addends;
  if (problem.has_residual) addends.emplace_back(tensor(problem, problem.y, Role::residual));
  if (problem.has_bias) addends.emplace_back(tensor(problem, bias_of(problem.y), Role::bias));
  if (problem.has_relu) addends.emplace_back();
  std::vector<Descriptor> values;
  for (int i = 0; i < std::ssize(addends); ++i)
    values.push_back(tensor(problem, problem.y, Role::kRoles + i));
  values.push_back(tensor(problem, problem.y, Role::y));

  std::vector<Descriptor> operations = {convolve(problem, values[0])};
  for (std::size_t i = 0; i < addends.size(); ++i)
    operations.push_back(pointwise(values[i], addends[i], values[i + 1]));
  Descriptor graph(CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR, "a graph");
  if (site.handle) graph.set(CUDNN_ATTR_OPERATIONGRAPH_HANDLE, site.handle.get());
  return graph.set(CUDNN_ATTR_OPERATIONGRAPH_OPS, operations).finalize();
}

/// The engines, each with its settings, that a heuristic proposes; the best first.
std::vector<Descriptor> proposals(const Site& site, const ConvProblem& problem,
                                  cudnnBackendHeurMode_t mode) {
  Descriptor heuristic(CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR, "a heuristic");
  if (site.device) heuristic.set(kHeuristicDevice, *site.device);
  heuristic.set(CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH, graph_of(site, problem))
      .set(CUDNN_ATTR_ENGINEHEUR_MODE, mode)
      .finalize();
  return heuristic.parts(CUDNN_ATTR_ENGINEHEUR_RESULTS,
                         heuristic.count(CUDNN_ATTR_ENGINEHEUR_RESULTS),
                         CUDNN_BACKEND_ENGINECFG_DESCRIPTOR, "an engine's settings");
}

bool is_acceptable(const std::vector<Note>& notes, const ConvProblem& problem) {
  return std::ranges::all_of(notes, [&](Note note) {
    // Both operands and result have the type of the sums, so no reduction is less precise.
    return note == CUDNN_NUMERICAL_NOTE_STRICT_NAN_PROP ||
           note == CUDNN_NUMERICAL_NOTE_REDUCED_PRECISION_REDUCTION ||
           (note == CUDNN_NUMERICAL_NOTE_TENSOR_CORE && problem.allows_tf32);
  });
}

class Engine final : public Convolution {
 public:
  Engine(const Site& site, const Descriptor& settings, const ConvProblem& problem)
      : context_(site.context),
        handle_(site.handle.get()),
        plan_(std::in_place, CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR, "a plan") {
    if (site.device) {
      plan_->set(kPlanDevice, *site.device);
    } else {
      plan_->set(CUDNN_ATTR_EXECUTION_PLAN_HANDLE, handle_);
    }
    plan_->set(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG, settings).finalize();
    workspace_bytes = plan_->number(CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE);
    if (problem.has_residual) roles_.push_back(residual);
    if (problem.has_bias) roles_.push_back(bias);
  }
  // A plan may own compiled kernels.
  ~Engine() override {
    if (context_ != nullptr) quietly(context_, [&] { plan_.reset(); });
  }

  void launch(const std::array<Address, kRoles>& buffers) override {
    const Current current(context_);
    std::vector<Int> uids;
    std::vector<void*> pointers;
    for (const Role role : roles_) {
      uids.push_back(uid(role));
      pointers.push_back(buffers[role].as<void>());
    }
    const Descriptor pack = Descriptor(CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR, "a call's buffers")
                                .set(CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, pointers)
                                .set(CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, uids)
                                .set(CUDNN_ATTR_VARIANT_PACK_WORKSPACE,
                                     workspace_bytes > 0 ? buffers[workspace].as<void>() : nullptr)
                                .finalize();
    in_context(engine, [&] {
      FALTUNG_CALL(Cudnn, cudnnBackendExecute, handle_, plan_->get(), pack.get());
    });
  }

 private:
  CUcontext context_;
  cudnnHandle_t handle_;
  std::optional<Descriptor> plan_;
  std::vector<Role> roles_ = {x, w, y};
};

/// Goes through the engines that cuDNN's heuristics propose, and offers those that keep our
/// promises.
class Search {
 public:
  Search(Site site, ConvProblem problem) : site_(std::move(site)), problem_(std::move(problem)) {
    problem_.allows_tf32 &= has_sound_tf32(problem_, version_number());
    // Unfused, the problem has faster engines than the slow ones that would fuse it.
    problem_.allows_slow &= !problem_.has_epilogue();
    if (problem_.allows_slow) modes_.push_back(CUDNN_HEUR_MODE_FALLBACK);
  }

  Offers::result_type operator()() {
    while (!proposed_.empty() || !modes_.empty()) {
      // Only failing tells that cuDNN does not take a graph, or that an engine it proposed does
      // not.
      try {
        if (proposed_.empty()) {
          propose(pop(modes_));
        } else if (std::unique_ptr<Convolution> engine = build(pop(proposed_))) {
          return engine;
        }
      } catch (const DeviceError& error) {
        why_ = error.what();
      }
    }
    return why_;
  }

 private:
  template <class T>
  static T pop(std::deque<T>& queue) {
    T first = std::move(queue.front());
    queue.pop_front();
    return first;
  }

  void propose(cudnnBackendHeurMode_t mode) {
    std::ranges::move(proposals(site_, problem_, mode), std::back_inserter(proposed_));
  }

  /// Null if the engine is not wanted.
  std::unique_ptr<Convolution> build(const Descriptor& settings) {
    const std::vector<Descriptor> engines = settings.parts(
        CUDNN_ATTR_ENGINECFG_ENGINE, 1, CUDNN_BACKEND_ENGINE_DESCRIPTOR, "an engine");
    if (engines.empty()) return nullptr;
    const Int number = engines[0].number(CUDNN_ATTR_ENGINE_GLOBAL_INDEX);
    if (number == kGeneralEngine && !problem_.has_epilogue() && !problem_.allows_slow) {
      why_ = "it has only its slow, general engine";
      proposed_.clear();
      return nullptr;
    }
    const auto notes =
        engines[0].values<Note>(CUDNN_ATTR_ENGINE_NUMERICAL_NOTE, CUDNN_NUMERICAL_NOTE_TYPE_COUNT);
    if (!is_acceptable(notes, problem_)) return nullptr;
    auto result = std::make_unique<Engine>(site_, settings, problem_);
    if (result->workspace_bytes > problem_.most_workspace_bytes) return nullptr;
    result->engine = text("engine {}", number);
    result->uses_tf32 = std::ranges::count(notes, CUDNN_NUMERICAL_NOTE_TENSOR_CORE) > 0;
    return result;
  }

  Site site_;
  ConvProblem problem_;
  std::deque<cudnnBackendHeurMode_t> modes_ = {CUDNN_HEUR_MODE_A};
  std::deque<Descriptor> proposed_;
  std::string why_ = "no engine is deterministic, as precise as asked, and within the workspace";
};

Planner planner_for(const Site& site) {
  return [site](const ConvProblem& problem) -> Offers {
    return [search = std::make_shared<Search>(site, problem)] { return (*search)(); };
  };
}

}  // namespace

std::string cudnn_version() {
  const int version = version_number();
  return text("cuDNN {}.{}.{}", version / 10000, version / 100 % 100, version % 100);
}

Planner open_cudnn(const Queue& queue) {
  cudnnHandle_t created = nullptr;
  FALTUNG_CALL(Cudnn, cudnnCreate, &created);
  const Site site{queue.context, own(queue.context, created, loaded<Cudnn>().cudnnDestroy), {}};
  FALTUNG_CALL(Cudnn, cudnnSetStream, created, queue.stream);
  return planner_for(site);
}

Planner open_cudnn(const std::string& device_json) {
  const std::vector<char> letters(device_json.c_str(),
                                  device_json.c_str() + device_json.size() + 1);
  return planner_for(
      {nullptr, nullptr,
       Descriptor(kDeviceDescriptor, "a device").set(kDeviceJson, letters).finalize()});
}

// cuDNN's team reports a 3-D kernel in these versions that is wrong at sizes that they cannot name
// (pull request 167024 of PyTorch).
bool has_sound_tf32(const ConvProblem& problem, int version) {
  return problem.stride.size() < 3 || version < 91002 || version >= 91600;
}

}  // namespace faltung::gpu::cuda
