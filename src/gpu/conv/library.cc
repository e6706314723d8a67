// Choosing one of a convolution's library calls, and launching it.
#include "gpu/conv/library.h"

#include "gpu/conv/geometry.h"
#include "gpu/kernels/formula.h"
#include "gpu/launcher.h"
#include "gpu/on_queue.h"

namespace faltung::gpu {
namespace {

using Role = Convolution::Role;

// With fewer outputs, writing and reading an unfolded element takes a GPU over twice as long as
// multiplying it.
constexpr Int kFewOutputs = 32;

/// Whether `auto` prefers the library.
bool suits_library(const Conv& op, const Node& node, Math math) {
  // It does not say which of its engines keep subnormals.
  if (math == Math::strict) return false;
  const Layer layer = Layer::of(node, epilogue_of(node));
  // For most passes of a depthwise layer it has only its slow engine.
  if (layer.w.inputs == 1 && layer.w.groups > 1) return false;
  if (math == Math::fast || math == Math::bfloat16) return true;
  // Its float32 engines transpose channels-last data at every call. That pays only where unfolding
  // would move more, with few outputs to use each unfolded element.
  return op.pass != ConvPass::weight_grad && !layer.geometry.is_pointwise() &&
         layer.w.outputs < kFewOutputs;
}

/// Launches convolutions on zeros, while a plan is made. The caller has the queue.
class Trial {
 public:
  Trial(Context& context, const Node& node, const ConvProblem& problem)
      : context_(context), node_(node), problem_(problem) {
    const Int most =
        std::max({product(problem.x.shape), product(problem.w.shape), product(problem.y.shape)});
    zeros_ = filled(0, most);
    result_ = context.allocate(problem.dtype, {most});
  }

  /// A DeviceError if the engine cannot run what it has planned.
  void launch(Convolution& convolution, const Tensor& bias = {}) const {
    const Tensor workspace = context_.allocate(DType::uint8, {convolution.workspace_bytes});
    std::array<Address, Role::kRoles> buffers;
    buffers.fill(Address::of(zeros_));
    constexpr std::array kResults = {Role::y, Role::x, Role::w};
    buffers[kResults[static_cast<std::size_t>(problem_.result)]] = Address::of(result_);
    buffers[Role::workspace] = Address::of(workspace);
    if (bias) buffers[Role::bias] = Address::of(bias);
    convolution.launch(buffers);
  }

  /// Whether NaN and Inf in the bias come out of a fused ReLU. cuDNN promises that only of its
  /// slowest engine.
  bool keeps_non_finite(Convolution& convolution) const {
    constexpr Int kChecked = 4096;
    return std::ranges::all_of(std::array{NAN, INFINITY}, [&](float value) {
      launch(convolution, filled(value, problem_.y.shape[1]));
      const Tensor first =
          on_host(result_.part(0, {std::min(product(problem_.y.shape), kChecked)}));
      return std::ranges::all_of(first.values<float>(), [&](float result) {
        return std::fpclassify(result) == std::fpclassify(value);
      });
    });
  }

 private:
  Tensor filled(double value, Int size) const {
    const Tensor tensor = context_.allocate(problem_.dtype, {size});
    CommandList list{context_.properties().target, size};
    const Tensor scalar = Tensor::from<double>({value}, {}).astype(problem_.dtype);
    store(list, Formula::filled(scalar, {size}), Ref::result());
    launcher(context_, std::move(list.commands), node_)({{}, Address::of(tensor), {}});
    return tensor;
  }

  Context& context_;
  const Node& node_;
  const ConvProblem& problem_;
  Tensor zeros_, result_;
};

/// The library's best convolution that really runs. Null if there is none, and then `why` may have
/// a new reason.
std::shared_ptr<Convolution> first_working(Context& context, const Node& node,
                                           const ConvProblem& problem, std::string& why) {
  const Offers next = context.driver().convolutions(problem);
  std::optional<Trial> trial;
  std::string failure;
  while (true) {
    auto offer = next();
    if (const auto* refusal = std::get_if<std::string>(&offer)) {
      why = failure.empty() ? *refusal : failure;
      return nullptr;
    }
    std::shared_ptr convolution = on_queue(context, std::move(std::get<0>(offer)));
    if (!trial) trial.emplace(context, node, problem);
    try {
      trial->launch(*convolution);
    } catch (const DeviceError& error) {
      failure = error.what();
      continue;
    }
    return !problem.has_relu || trial->keeps_non_finite(*convolution) ? convolution : nullptr;
  }
}

class LibraryLauncher {
 public:
  LibraryLauncher(Context& context, const Node& node, LibraryCall& call,
                  std::shared_ptr<Convolution> convolution)
      : context_(context),
        before_(launcher(context, std::move(call.lowered.list.commands), node)),
        after_(launcher(context, std::move(call.after), node)),
        convolution_(std::move(convolution)),
        buffers_(call.buffers) {
    const ConvProblem& problem = call.problem;
    const Int y = product(problem.y.shape);
    bytes_ = {product(problem.x.shape), product(problem.w.shape), y, problem.has_residual ? y : 0,
              problem.has_bias ? problem.y.shape[1] : 0};
    for (Int& each : bytes_) each *= item_size(problem.dtype);
  }

  void run(const Launch& launch) {
    before_(launch);
    std::array<Address, Role::kRoles> buffers;
    std::optional<std::size_t> staged_result;
    for (std::size_t i = 0; i < buffers.size(); ++i) {
      const Ref& ref = buffers_[i];
      const bool is_result = ref.kind == Ref::Kind::result;
      const Address given = ref.kind == Ref::Kind::operand ? launch.in[ref.index]
                            : is_result                    ? launch.out
                                                           : launch.scratch + ref.offset;
      buffers[i] = given;
      if (bytes_[i] == 0 || given.offset % ConvProblem::kAlignment == 0) continue;
      // Only a call shows that a slice is not aligned. Its copy is kept, since recordings name it.
      if (!staging_[i]) staging_[i] = context_.allocate(DType::uint8, {bytes_[i]});
      buffers[i] = Address::of(staging_[i]);
      if (is_result) {
        staged_result = i;
      } else {
        context_.copy(given, buffers[i], bytes_[i]);
      }
    }
    convolution_->launch(buffers);
    if (staged_result) context_.copy(buffers[*staged_result], launch.out, bytes_[*staged_result]);
    after_(launch);
  }

 private:
  Context& context_;
  std::function<void(const Launch&)> before_, after_;
  std::shared_ptr<Convolution> convolution_;
  std::array<Ref, Role::kRoles> buffers_;
  std::array<Int, Role::kRoles> bytes_{};
  std::array<Tensor, Role::kRoles> staging_;
};

}  // namespace

LibraryStep through_library(Context& context, const Node& node, const Target& target, Math math) {
  const Conv* op = as<Conv>(*epilogue_of(node).product);
  if (op == nullptr) return {};
  const bool is_forced = op->algorithm == Algorithm::cudnn;
  if (const std::string& why = context.properties().without_cudnn; !why.empty()) {
    if (is_forced) fail<DeviceError>("algorithm cudnn {}", why);
    return {};
  }
  if (!is_forced && (op->algorithm != Algorithm::automatic || !suits_library(*op, node, math)))
    return {};

  std::string why = "it takes no empty tensor, none of 2^31 elements, and no negative padding";
  const auto queue = context.lock();
  for (LibraryCall& call : library_calls(node, target, math)) {
    const std::shared_ptr convolution = first_working(context, node, call.problem, why);
    if (!convolution) continue;
    call.buffers[Role::workspace] =
        call.lowered.list.scratch(convolution->workspace_bytes, DType::uint8);
    call.lowered.detail = convolution->engine + (call.problem.has_epilogue() ? ", fused" : "");
    const auto shared = std::make_shared<LibraryLauncher>(context, node, call, convolution);
    return {[shared](const Launch& launch) { shared->run(launch); }, std::move(call.lowered),
            convolution->uses_tf32};
  }
  if (is_forced) fail("algorithm cudnn cannot serve this convolution: {}", why);
  return {.refusal = text("cuDNN declined: {}", why)};
}

}  // namespace faltung::gpu
