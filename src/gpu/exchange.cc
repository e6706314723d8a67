// Memory that is shared with other libraries.
#include <faltung/expr.h>
#include <unistd.h>

#include "gpu/discovery.h"
#include "gpu/kernels/formula.h"
#include "gpu/launcher.h"
#include "graph/gpu_exchange.h"

namespace faltung {
namespace gpu {
namespace {

/// A pointer to `target` that keeps `held` until `wait` has returned. The caller has the queue.
std::shared_ptr<void> hold(Context& context, void* target, std::shared_ptr<void> held,
                           void (Driver::*wait)()) {
  return {target, [&context, held = std::move(held), wait, owner = getpid()](void*) mutable {
            try {
              if (getpid() == owner) {
                const auto queue = context.lock();
                (context.driver().*wait)();
              }
            } catch (const DeviceError&) {  // NOLINT(bugprone-empty-catch)
              // A device that is lost runs nothing more, and says so at its next use.
            }
            held = nullptr;
          }};
}

Tensor compacted(Context& context, const ForeignArray& array) {
  Formula formula{array.shape, {{Ref::operand(0), array.dtype, array.strides}}};
  Formula::Load& load = formula.loads[0];
  // Elements that are not aligned are copied as bytes.
  if (const Int size = item_size(array.dtype); array.first.offset % size != 0) {
    for (Int& stride : load.strides) stride *= size;
    formula.shape.push_back(size);
    load.strides.push_back(1);
    load.dtype = DType::uint8;
  }
  CommandList list{context.properties().target, product(formula.shape)};
  for (std::size_t axis = 0; axis < load.strides.size(); ++axis)
    list.reach += std::abs(load.strides[axis]) * (formula.shape[axis] - 1);
  store(list, formula, Ref::result());
  const Tensor result = context.allocate(array.dtype, array.shape);
  const auto run = launcher(context, std::move(list.commands), input("dlpack", {}).node());
  context.execute([&] { run({{&array.first, 1}, Address::of(result), {}}); });
  return result;
}

}  // namespace
}  // namespace gpu

Tensor borrow_from_gpu(const std::string& device, const ForeignArray& array) {
  gpu::Context& context = gpu::context(device);
  if (checked_bytes(array.dtype, array.shape) == 0)
    return context.allocate(array.dtype, array.shape);
  const auto queue = context.lock();
  context.driver().follow_others();
  const Int size = item_size(array.dtype);
  bool shareable = array.first.offset % size == 0;
  const Extents strides = compact_strides(array.shape);
  for (std::size_t axis = 0; axis < strides.size(); ++axis)
    shareable &= array.shape[axis] == 1 || array.strides[axis] == strides[axis];
  if (!shareable) return gpu::compacted(context, array);
  const Int skipped = array.first.offset / size;
  return context
      .adopt(gpu::hold(context, array.first.buffer, array.owner, &gpu::Driver::finish), array.dtype,
             {skipped + product(array.shape)})
      .part(skipped, array.shape);
}

std::shared_ptr<void> lend_from_gpu(const Tensor& tensor) {
  gpu::Context& context = gpu::context(tensor.device());
  const auto queue = context.lock();
  context.driver().finish();
  return gpu::hold(context, Address::of(tensor).buffer, std::make_shared<Tensor>(tensor),
                   &gpu::Driver::finish_others);
}

}  // namespace faltung
