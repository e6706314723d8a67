// A convolution in the form that the driver's library takes, with the copies around it.
#include "gpu/conv/geometry.h"
#include "gpu/conv/library.h"
#include "gpu/kernels/formula.h"

namespace faltung::gpu {
namespace {

using Role = Convolution::Role;
using Array = ConvProblem::Array;

// cuDNN's kernels index with 32 bits.
constexpr Int kMostElements = std::numeric_limits<std::int32_t>::max();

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
void bring(CommandList& list, const Operand& operand, DType dtype, Ref from, Ref to) {
  if (operand.is_padded())
    store(list, Formula::filled(Tensor::zeros(dtype, {}), operand.theirs.shape), to);
  const Axes order = memory_order(operand.strides);
  store(
      list,
      {permuted(operand.ours.shape, order), {{from, dtype, permuted(operand.ours.strides, order)}}},
      to.at(operand.start, dtype), permuted(operand.strides, order));
}

/// Stores the library's result as the step's, after the epilogue.
void deliver(CommandList& list, const Operand& result, DType dtype, Ref from,
             const WithEpilogue& fused) {
  Source k(list, "epilogue");
  k.streams();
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
  LibraryCall call{translation.problem, {}, {{target}, Algorithm::cudnn}, {}};
  ConvProblem& problem = call.problem;
  CommandList& list = call.lowered.list;
  const DType dtype = problem.dtype;
  problem.most_workspace_bytes = target.chunk_bytes;
  for (const Operand& operand : translation.operands) {
    const Int elements = product(operand.theirs.shape);
    list.reach = std::max(list.reach, elements);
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
      buffer = list.scratch(elements, dtype);
      bring(list, operand, dtype, Ref::operand(i), buffer);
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
    buffer = list.scratch(product(result.theirs.shape), dtype);
    CommandList after{target, list.reach};
    deliver(after, result, dtype, buffer, outside);
    call.after = std::move(after.commands);
  }
  return call;
}

}  // namespace

std::vector<LibraryCall> library_calls(const Node& node, const Target& target, Math math) {
  const WithEpilogue fused = epilogue_of(node);
  const Conv* op = as<Conv>(*fused.product);
  if (op == nullptr || Layer::of(node, fused).geometry.reach() > kMostElements) return {};
  const auto is_odd = [](const Size& pad) {
    return pad.value() < 0 || pad.value() > kMostElements;
  };
  if (std::ranges::any_of(op->window.before, is_odd) ||
      std::ranges::any_of(op->window.after, is_odd))
    return {};
  Translation translation = translate(*op, node);
  // The library takes bfloat16 only from tensors of that type. TF32 is finer, and needs no copy.
  translation.problem.allows_tf32 =
      (math == Math::fast || math == Math::bfloat16) && node.type.dtype == DType::float32;
  translation.problem.allows_slow = op->algorithm == Algorithm::cudnn;
  for (const Operand& operand : translation.operands) {
    if (product(operand.ours.shape) == 0 || product(operand.theirs.shape) > kMostElements)
      return {};
  }

  std::vector<LibraryCall> calls;
  const WithEpilogue none{fused.product};
  const bool is_biased_relu = fused.has_bias && fused.low == 0 && fused.high == HUGE_VAL;
  // With an epilogue, cuDNN does not consider its depthwise engines.
  const bool is_depthwise = op->groups != 1 && translation.problem.w.shape[1] == 1;
  if (op->pass == ConvPass::forward && node.type.dtype == DType::float32 && !is_plain(fused) &&
      !is_depthwise && (is_biased_relu || !fused.clamps()) &&
      translation.operands[Role::y].lies_alike())
    calls.push_back(arrange(translation, op->pass, target, fused, none));
  calls.push_back(arrange(translation, op->pass, target, none, fused));
  return calls;
}

}  // namespace faltung::gpu
