// The kernels that place their operands inside a larger result.
#include "cpu/copy.h"
#include "cpu/kernels.h"
#include "ops/movement.h"

namespace faltung::cpu {

Kernel concat_kernel(const Request& request) {
  const int axis = as<Concat>(request.node)->axis;
  const Int item = item_size(request.dtype());
  const Extents strides = compact_strides(request.shape());
  std::vector<std::pair<StridedCopy, Int>> parts;
  Int start = 0;
  for (const Expr& x : request.node.inputs) {
    const Extents shape = extents(x);
    Extents stored = shape;
    stored.back() = std::max(stored.back(), request.placement.pitches[parts.size()]);
    parts.emplace_back(StridedCopy(item, shape, compact_strides(stored), strides), start);
    start += shape[axis] * strides[axis] * item;
  }
  return {[parts, threads = request.threads](const Launch& launch) {
    for (std::size_t i = 0; i < parts.size(); ++i) {
      std::byte* to = launch.out.as<std::byte>() + parts[i].second;
      if (launch.in[i].as<std::byte>() != to)
        parts[i].first(threads, launch.in[i].as<std::byte>(), to);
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
