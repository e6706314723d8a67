// Pooling, and the gradient of max pooling.
#include "cpu/conv/tile_scheduler.h"

namespace faltung::cpu {
namespace {

/// Computes the positions of one image's dx from `first` to `end` along `axis`. Windows on the
/// border are also visited for the next slab, so that no two threads add to one pixel.
template <class T>
void route_slab(const ConvGeometry& s, const Launch& launch, Int image, int axis, Int first,
                Int end, T* scratch) {
  const simd::Route route = simd::route_loop(dtype_of<T>());
  const Int channels = s.in.channels;
  T* dx = launch.out.as<T>();
  T* pending = scratch;
  T* elsewhere = scratch + channels;
  std::fill_n(elsewhere, channels, T{0});
  const Int owned = image * s.in.stride[0] + first * s.in.stride[axis];
  const Int owned_end = owned + (end - first) * s.in.stride[axis];
  std::fill(dx + owned, dx + owned_end, T{0});

  const auto reaching = [&](Int position) {
    return std::clamp<Int>(-floor_div(-position - s.before[axis], s.stride[axis]), 0,
                           s.out.size[axis]);
  };
  Dims origin{image};
  Dims size = s.out.size;
  size[0] = 1;
  origin[axis] = reaching(first - s.span(axis) + 1);
  size[axis] = reaching(end) - origin[axis];
  const ConvGeometry output_tile = s.output_tile(origin, size);
  const T* x = launch.in[0].as<const T>();
  for_each_point(size, [&](const Dims& o) {
    // The window's first tap inside the input, and how many are.
    Dims corner{};
    Dims taps{};
    Dims step{};
    for (int i = 0; i <= kWidth; ++i) {
      corner[i] = o[i] * s.stride[i] - output_tile.before[i];
      taps[i] = s.kernel[i];
      step[i] = s.dilation[i] * s.in.stride[i];
      for (; taps[i] > 0 && corner[i] < 0; --taps[i]) corner[i] += s.dilation[i];
      while (taps[i] > 0 && corner[i] + (taps[i] - 1) * s.dilation[i] >= s.in.size[i]) --taps[i];
    }
    const Int start = s.in.at(corner);
    const T* y = launch.in[1].as<const T>() + output_tile.out.at(o);
    const T* left = launch.in[2].as<const T>() + output_tile.out.at(o);
    for_each_point(taps, [&](const Dims& tap) {
      const Int at = start + dot(tap, step);
      route(x + at, y, std::exchange(left, pending), pending,
            at >= owned && at < owned_end ? dx + at : elsewhere, channels);
    });
  });
}

}  // namespace

Kernel pool_kernel(const Request& request) {
  const Pool& op = *as<Pool>(request.node);
  ConvGeometry geometry =
      ConvGeometry::of(op, request.node.inputs[0].shape(), request.node.type.shape);
  geometry.in.set_pitch(request.placement.pitches[0]);
  geometry.out.set_pitch(request.placement.pitch);
  const Threads& threads = request.threads;
  return with_float(request.dtype(), [&]<class T>(T) -> Kernel {
    ConvAlgorithm<T> algorithm = for_any_layout(geometry, pooling<T>(geometry, op.is_max));
    if (const auto prologue = Prologue::of(request))
      algorithm = prologue->charged(algorithm, geometry);
    const auto tilings = rank_tilings(geometry.out.size, algorithm.blocks.count(),
                                      algorithm.workload, threads.count());
    const auto scheduler =
        std::make_shared<const TileScheduler<T>>(request, geometry, algorithm, tilings[0].tiling);
    return {.run = [=](const Launch& launch) { scheduler->run(threads, launch); },
            .detail = text("window {}", join(op.kernel, "x")),
            .scratch_bytes = scheduler->scratch_bytes(threads.count()),
            .row_kernel = TileScheduler<T>::row_kernel(scheduler, 1, true)};
  });
}

Kernel max_pool_grad_kernel(const Request& request) {
  const Pool& op = as<MaxPoolGrad>(request.node)->pool;
  if (op.layouts.x != Channels::last) bug("max_pool_grad is not channels-last");
  const ConvGeometry geometry =
      ConvGeometry::of(op, request.node.inputs[0].shape(), request.node.inputs[1].shape());
  const Threads& threads = request.threads;
  int axis = 1;
  while (axis < kWidth && geometry.in.size[axis] == 1) ++axis;
  const Int length = geometry.in.size[axis];
  const Int thickness =
      std::max(4 * geometry.span(axis), Threads::kTaskElements / geometry.in.stride[axis]);
  const Int slabs = ceil_div(length, thickness);
  const Int each = round_up(2 * geometry.in.channels * item_size(request.dtype()), 64);
  return with_float(request.dtype(), [&]<class T>(T) -> Kernel {
    return {.run =
                [=](const Launch& launch) {
                  threads.for_each(geometry.in.size[0] * slabs, [&](Int task, int worker) {
                    const Int first = task % slabs * thickness;
                    route_slab(geometry, launch, task / slabs, axis, first,
                               std::min(length, first + thickness),
                               (launch.scratch + worker * each).as<T>());
                  });
                },
            .detail = text("window {}", join(op.kernel, "x")),
            .scratch_bytes = each * threads.count()};
  });
}

}  // namespace faltung::cpu
