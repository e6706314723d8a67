// The kernels that place their operands inside a larger result.
#include "cpu/copy.h"
#include "cpu/kernels.h"
#include "ops/movement.h"

namespace faltung::cpu {

Kernel concat_kernel(const Request& request) {
  const int axis = as<Concat>(request.node)->axis;
  const Int item = item_size(request.dtype());
  const Placement& placement = request.placement;
  const Extents strides = pitched_strides(request.shape(), placement.pitch);
  struct Part {
    std::size_t operand;
    StridedCopy copy;
    Int start;
  };
  std::vector<Part> parts;
  Int start = 0;
  for (std::size_t i = 0; i < request.node.inputs.size(); ++i) {
    const Extents shape = extents(request.node.inputs[i]);
    if (!placement.in_place[i])
      parts.push_back(
          {i, {item, shape, pitched_strides(shape, placement.pitches[i]), strides}, start});
    start += shape[axis] * strides[axis] * item;
  }
  return {[parts, threads = request.threads](const Launch& launch) {
    for (const Part& part : parts) {
      part.copy(threads, launch.in[part.operand].as<std::byte>(),
                launch.out.as<std::byte>() + part.start);
    }
  }};
}

Kernel pad_kernel(const Request& request) {
  const Pad& op = *as<Pad>(request.node);
  const Int item = item_size(request.dtype());
  const Extents inner = extents(request.node.inputs[0]);
  Extents strides = compact_strides(request.shape());
  const Int start = product(inner) > 0 ? dot(to_extents(op.start), strides) * item : 0;
  for (std::size_t axis = 0; axis < strides.size(); ++axis) strides[axis] *= op.step[axis];
  const StridedCopy fill(item, {product(request.shape())}, {0}, {1});
  const StridedCopy place(item, inner, compact_strides(inner), strides);
  return {[=, threads = request.threads](const Launch& launch) {
    fill(threads, launch.in[1].as<std::byte>(), launch.out.as<std::byte>());
    place(threads, launch.in[0].as<std::byte>(), launch.out.as<std::byte>() + start);
  }};
}

}  // namespace faltung::cpu
