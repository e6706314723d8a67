// Choosing one of a convolution's library calls, and launching it.
#include "gpu/conv/library.h"

#include "gpu/conv/slide.h"
#include "gpu/launcher.h"
#include "gpu/on_queue.h"

namespace faltung::gpu {
namespace {

using Role = Convolution::Role;

/// Whether `auto` prefers the library.
bool suits_library(const Conv& op, const Node& node, Math math) {
  // It does not say which of its engines keep subnormals.
  if (math == Math::strict) return false;
  // Such a layer is one matrix product as it lies, where its float32 engines would transpose.
  const bool is_product = op.layouts.x == Channels::last && op.layouts.y == Channels::last &&
                          op.groups == 1 && Layer::of(node, epilogue_of(node)).slide.is_pointwise();
  return !is_product || math == Math::fast;
}

/// Whether NaN and Inf in the bias come out of a fused ReLU. cuDNN promises that only of its
/// slowest engine, so each is tried, on zeros. The caller has the queue.
bool keeps_non_finite(const Context& context, const ConvProblem& problem,
                      Convolution& convolution) {
  constexpr Int kChecked = 4096;
  const Int outputs = product(problem.y.shape);
  const Int most = std::max({product(problem.x.shape), product(problem.w.shape), outputs});
  const Tensor zeros = context.fetch(Tensor::zeros(DType::float32, {most}));
  const Tensor y = context.allocate(DType::float32, {outputs});
  const Tensor workspace = context.allocate(DType::uint8, {convolution.workspace_bytes});
  return std::ranges::all_of(std::array{NAN, INFINITY}, [&](float value) {
    const Int channels = problem.y.shape[1];
    const Tensor bias = context.fetch(Tensor::from(std::vector(channels, value), {channels}));
    const Address zero = Address::of(zeros);
    convolution.launch(
        {zero, zero, Address::of(y), zero, Address::of(bias), Address::of(workspace)});
    const Tensor first = on_host(y.part(0, {std::min(outputs, kChecked)}));
    return std::ranges::all_of(first.values<float>(), [&](float result) {
      return std::fpclassify(result) == std::fpclassify(value);
    });
  });
}

class LibraryLauncher {
 public:
  LibraryLauncher(Context& context, const Node& node, LibraryCall& call,
                  std::shared_ptr<Convolution> convolution)
      : context_(context),
        before_(launcher(context, std::move(call.lowered.recipe.commands), node)),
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
    auto offer = context.driver().convolution(call.problem);
    if (auto* refusal = std::get_if<std::string>(&offer)) {
      why = std::move(*refusal);
      continue;
    }
    const std::shared_ptr convolution = on_queue(context, std::move(std::get<0>(offer)));
    if (call.problem.has_relu && !keeps_non_finite(context, call.problem, *convolution)) continue;
    call.buffers[Role::workspace] =
        call.lowered.recipe.scratch(convolution->workspace_bytes, DType::uint8);
    call.lowered.detail = convolution->engine + (call.problem.has_epilogue() ? ", fused" : "");
    const auto shared = std::make_shared<LibraryLauncher>(context, node, call, convolution);
    return {[shared](const Launch& launch) { shared->run(launch); }, std::move(call.lowered),
            convolution->uses_tf32};
  }
  if (is_forced) fail("algorithm cudnn cannot serve this convolution: {}", why);
  return {.refusal = text("cuDNN declined: {}", why)};
}

}  // namespace faltung::gpu
