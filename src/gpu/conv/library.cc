#include "gpu/conv/library.h"

#include "gpu/conv/slide.h"
#include "gpu/kernels/formula.h"
#include "gpu/launcher.h"
#include "gpu/on_queue.h"

namespace faltung::gpu {
namespace {

using Role = Convolution::Role;
using Array = ConvProblem::Array;

// cuDNN's kernels index with 32 bits.
constexpr Int kMostElements = std::numeric_limits<std::int32_t>::max();

WithEpilogue epilogue_of(const Node& node) {
  const auto* fused = as<WithEpilogue>(node);
  return fused != nullptr ? *fused : WithEpilogue{node.op};
}

/// The values of the spatial axes. The library has no 1-D, so that gets a height.
Extents lifted(Extents values, Int height) {
  if (values.size() == 1) values.insert(values.begin(), height);
  return values;
}

Array compact(Int batch, Int channels, const Extents& spatial, Channels layout) {
  Extents shape = {batch, channels};
  shape.insert(shape.end(), spatial.begin(), spatial.end());
  if (layout == Channels::first) return {shape, compact_strides(shape)};
  const Axes order = channels_last_order(static_cast<int>(shape.size()));
  return {shape, permuted(compact_strides(permuted(shape, order)), inverse(order))};
}

Array compact(const Activation& sizes, Channels layout) {
  return compact(sizes.batch.value(), sizes.channels.value(), lifted(to_extents(sizes.spatial), 1),
                 layout);
}

/// One of x, w and y, as the step has it and as the library does.
struct Operand {
  Array ours, theirs;
  /// Their array as we walk it: from this element on, with these strides.
  Int start = 0;
  Extents strides = theirs.strides;

  bool is_padded() const { return ours.shape != theirs.shape; }
  bool lies_alike() const {
    for (std::size_t axis = 0; axis < strides.size(); ++axis) {
      if (ours.shape[axis] > 1 && ours.strides[axis] != strides[axis]) return false;
    }
    return !is_padded();
  }
};

/// The axes in the order in which an array with these strides is stored.
Axes memory_order(const Extents& strides) {
  Axes order = axis_range(0, static_cast<int>(strides.size()));
  std::ranges::stable_sort(order, std::greater{},
                           [&](int axis) { return std::abs(strides[axis]); });
  return order;
}

/// Copies our array into the library's.
void bring(Recipe& recipe, const Operand& operand, DType dtype, Ref from, Ref to) {
  if (operand.is_padded())
    store(recipe, Formula::filled(Tensor::zeros(dtype, {}), operand.theirs.shape), to);
  const Axes order = memory_order(operand.strides);
  store(
      recipe,
      {permuted(operand.ours.shape, order), {{from, dtype, permuted(operand.ours.strides, order)}}},
      to.at(operand.start, dtype), permuted(operand.strides, order));
}

/// Stores the library's result as the step's, after the epilogue.
void deliver(Recipe& recipe, const Operand& result, DType dtype, Ref from,
             const WithEpilogue& fused) {
  Source k(recipe, "epilogue");
  k.type("T", dtype);
  k.reads("x", from.at(result.start, dtype));
  declare_store(k, fused, dtype);
  Extents channel(result.strides.size());
  channel[1] = 1;
  const Walk walk{result.ours.shape, {result.ours.strides, channel, result.strides}};
  for_each_position(k, walk.along(memory_order(result.ours.strides)), [&](const Offsets& at) {
    k.add(text("STORE({}, {}, x[{}])", at[0], at[1], at[2]));
  });
}

/// A convolution's three operands, and its problem without an epilogue.
struct Translation {
  std::array<Operand, 3> operands;
  ConvProblem problem;
};

Translation translate(const Conv& op, const Node& node) {
  const ConvSizes sizes = op.sizes(node.inputs);
  const Channels layout = op.layouts.x == op.layouts.y ? op.layouts.x : Channels::last;
  const Int channels = sizes.x.channels.value();
  const Extents kernel = lifted(to_extents(sizes.kernel), 1);
  const auto filters = [&](Channels order) {
    return compact(sizes.y.channels.value(), channels / op.groups.value(), kernel, order);
  };
  Operand w{filters(Channels::first), filters(layout)};
  const Operand y{compact(sizes.y, op.layouts.y), compact(sizes.y, layout)};

  const Extents stride = lifted(op.window.stride, 1);
  const Extents dilation = lifted(op.window.dilation, 1);
  const Extents before = lifted(to_extents(op.window.before), 0);
  const Extents after = lifted(to_extents(op.window.after), 0);
  Extents size = lifted(to_extents(sizes.x.spatial), 1);
  Extents padding = before;
  Extents corner = {0, 0};
  for (std::size_t i = 0; i < size.size(); ++i) {
    // What one side has more than the other becomes zeros in a copy of x, if the output needs it.
    const Int slack = size[i] + 2 * before[i] - (kernel[i] - 1) * dilation[i] - 1;
    if (slack < 0 || slack / stride[i] + 1 != y.ours.shape[2 + i]) {
      padding[i] = std::min(before[i], after[i]);
      size[i] += std::abs(before[i] - after[i]);
    }
    corner.push_back(before[i] - padding[i]);
    if (op.flip) {
      w.start += (kernel[i] - 1) * w.strides[2 + i];
      w.strides[2 + i] *= -1;
    }
  }
  Operand x{compact(sizes.x, op.layouts.x), compact(sizes.x.batch.value(), channels, size, layout)};
  x.start = dot(corner, x.strides);

  constexpr std::array kResults = {ConvProblem::Result::y, ConvProblem::Result::x,
                                   ConvProblem::Result::w};
  return {{x, w, y},
          {kResults[static_cast<std::size_t>(op.pass)], node.type.dtype, x.theirs, w.theirs,
           y.theirs, stride, dilation, padding}};
}

/// `inside` is the part of the epilogue that the library does, and `outside` the rest.
LibraryCall arrange(const Translation& translation, ConvPass pass, const Target& target,
                    const WithEpilogue& inside, const WithEpilogue& outside) {
  // For each pass, the roles of its first operand, its second, and its result.
  constexpr std::array<std::array<Role, 3>, 3> kRoles = {
      {{Role::x, Role::w, Role::y}, {Role::y, Role::w, Role::x}, {Role::x, Role::y, Role::w}}};
  const auto& roles = kRoles[static_cast<std::size_t>(pass)];
  LibraryCall call{translation.problem, {}, {{target}, "cudnn"}, {}};
  ConvProblem& problem = call.problem;
  Recipe& recipe = call.lowered.recipe;
  const DType dtype = problem.dtype;
  problem.most_workspace_bytes = target.chunk_bytes;
  for (const Operand& operand : translation.operands) {
    const Int elements = product(operand.theirs.shape);
    recipe.reach = std::max(recipe.reach, elements);
    // Many engines first copy their operands into another layout.
    problem.most_workspace_bytes += 2 * elements * item_size(dtype);
  }

  for (const std::size_t i : {0, 1}) {
    const Operand& operand = translation.operands[roles[i]];
    const Int elements = product(operand.theirs.shape);
    Ref& buffer = call.buffers[roles[i]] = Ref::operand(i);
    if (operand.lies_alike()) continue;
    if (roles[i] == Role::w) {
      bring(call.lowered.pack(elements, dtype), operand, dtype, Ref::operand(0), Ref::result());
    } else {
      buffer = recipe.scratch(elements, dtype);
      bring(recipe, operand, dtype, Ref::operand(i), buffer);
    }
  }
  problem.has_bias = inside.has_bias;
  problem.has_residual = inside.has_residual;
  problem.has_relu = inside.clamps();
  call.buffers[Role::bias] = Ref::operand(inside.has_bias ? 2 : 0);
  call.buffers[Role::residual] = Ref::operand(inside.has_residual ? 2 + inside.has_bias : 0);

  const Operand& result = translation.operands[roles[2]];
  Ref& buffer = call.buffers[roles[2]] = Ref::result();
  if (!result.lies_alike() || !is_plain(outside)) {
    buffer = recipe.scratch(product(result.theirs.shape), dtype);
    Recipe after{target, recipe.reach};
    deliver(after, result, dtype, buffer, outside);
    call.after = std::move(after.commands);
  }
  return call;
}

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

std::vector<LibraryCall> library_calls(const Node& node, const Target& target, Math math) {
  const WithEpilogue fused = epilogue_of(node);
  const Conv* op = as<Conv>(*fused.product);
  if (op == nullptr || Layer::of(node, fused).slide.reach() > kMostElements) return {};
  const auto is_odd = [](const Size& pad) {
    return pad.value() < 0 || pad.value() > kMostElements;
  };
  if (std::ranges::any_of(op->window.before, is_odd) ||
      std::ranges::any_of(op->window.after, is_odd))
    return {};
  Translation translation = translate(*op, node);
  translation.problem.allows_tf32 = math == Math::fast && node.type.dtype == DType::float32;
  for (const Operand& operand : translation.operands) {
    if (product(operand.ours.shape) == 0 || product(operand.theirs.shape) > kMostElements)
      return {};
  }

  std::vector<LibraryCall> calls;
  const WithEpilogue none{fused.product};
  const bool is_biased_relu = fused.has_bias && fused.low == 0 && fused.high == HUGE_VAL;
  if (op->pass == ConvPass::forward && node.type.dtype == DType::float32 && !is_plain(fused) &&
      (is_biased_relu || !fused.clamps()) && translation.operands[Role::y].lies_alike())
    calls.push_back(arrange(translation, op->pass, target, fused, none));
  calls.push_back(arrange(translation, op->pass, target, none, fused));
  return calls;
}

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
