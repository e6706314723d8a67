#include "cpu/conv/tile_scheduler.h"

namespace faltung::cpu {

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

}  // namespace faltung::cpu
