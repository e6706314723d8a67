// Pooling, and the gradient of max pooling.
#include "cpu/conv/sweep.h"

namespace faltung::cpu {
namespace {

/// Computes the positions of one image's dx from `first` to `end` along `axis`. Windows on the
/// border are also visited for the next slab, so that no two threads add to one pixel.
template <class T>
void route_slab(const Slide& s, const Launch& launch, Int image, int axis, Int first, Int end,
                T* scratch) {
  const simd::Route route = simd::route_loop(dtype_of<T>());
  const Int channels = s.in.channels;
  T* dx = launch.out.as<T>();
  T* pending = scratch;
  T* elsewhere = scratch + channels;
  std::fill_n(elsewhere, channels, T{0});
  std::fill_n(dx + image * s.in.stride[0] + first * s.in.stride[axis],
              (end - first) * s.in.stride[axis], T{0});

  const auto reaching = [&](Int position) {
    return std::clamp<Int>(-floor_div(-position - s.before[axis], s.stride[axis]), 0,
                           s.out.size[axis]);
  };
  Dims origin{image};
  Dims size = s.out.size;
  size[0] = 1;
  origin[axis] = reaching(first - s.span(axis) + 1);
  size[axis] = reaching(end) - origin[axis];
  const Slide box = s.box(origin, size);
  for_each_point(size, [&](const Dims& o) {
    std::copy_n(launch.in[2].as<const T>() + box.out.at(o), channels, pending);
    for_each_point(s.kernel, [&](const Dims& tap) {
      Dims q{};
      for (int i = 0; i <= kWidth; ++i) {
        q[i] = o[i] * s.stride[i] + tap[i] * s.dilation[i] - box.before[i];
        if (q[i] < 0 || q[i] >= s.in.size[i]) return;
      }
      route(launch.in[0].as<const T>() + s.in.at(q), launch.in[1].as<const T>() + box.out.at(o),
            pending, q[axis] >= first && q[axis] < end ? dx + s.in.at(q) : elsewhere, channels);
    });
  });
}

}  // namespace

Kernel pool_kernel(const Request& request) {
  const Pool& op = *as<Pool>(request.node);
  const Slide slide = Slide::of(op, request.node.inputs[0].shape(), request.node.type.shape);
  const Threads& threads = request.threads;
  return with_float(request.dtype(), [&]<class T>(T) -> Kernel {
    const Sweep<T> sweep(slide, pooling<T>(slide, op.is_max), threads.count());
    return {.run = [=](const Launch& launch) { sweep.run(threads, launch, nullptr, {}); },
            .detail = text("window {}", join(op.kernel, "x")),
            .scratch_bytes = sweep.scratch_bytes(threads.count())};
  });
}

Kernel max_pool_grad_kernel(const Request& request) {
  const Pool& op = as<MaxPoolGrad>(request.node)->pool;
  if (op.layouts.x != Channels::last) bug("max_pool_grad is not channels-last");
  const Slide slide = Slide::of(op, request.node.inputs[0].shape(), request.node.inputs[1].shape());
  const Threads& threads = request.threads;
  int axis = 1;
  while (axis < kWidth && slide.in.size[axis] == 1) ++axis;
  const Int length = slide.in.size[axis];
  const Int thickness =
      std::max(4 * slide.span(axis), Threads::kTaskElements / slide.in.stride[axis]);
  const Int slabs = ceil_div(length, thickness);
  const Int each = round_up(2 * slide.in.channels * item_size(request.dtype()), 64);
  return with_float(request.dtype(), [&]<class T>(T) -> Kernel {
    return {.run =
                [=](const Launch& launch) {
                  threads.for_each(slide.in.size[0] * slabs, [&](Int task, int worker) {
                    const Int first = task % slabs * thickness;
                    route_slab(slide, launch, task / slabs, axis, first,
                               std::min(length, first + thickness),
                               (launch.scratch + worker * each).as<T>());
                  });
                },
            .detail = text("window {}", join(op.kernel, "x")),
            .scratch_bytes = each * threads.count()};
  });
}

}  // namespace faltung::cpu
