// Max pools and sums of bytes.
#include "cpu/conv/geometry.h"
#include "cpu/kernels.h"
#include "cpu/simd/bytes.h"
#include "passes/byte_ops.h"

namespace faltung::cpu {

bool suits_byte_pool(const Node& node) {
  const auto* op = as<Pool>(node);
  return op != nullptr && op->is_max && node.type.dtype == DType::uint8;
}

Kernel byte_pool_kernel(const Request& request) {
  const Pool& op = *as<Pool>(request.node);
  if (op.layouts.x != Channels::last || op.layouts.y != Channels::last)
    bug("a pool of bytes must be channels-last");
  ConvGeometry g = ConvGeometry::of(op, request.node.inputs[0].shape(), request.node.type.shape);
  g.in.set_pitch(request.placement.pitch_of(0));
  g.out.set_pitch(request.placement.pitch);
  // A task is a piece of a row, whose table of pointers stays in L1.
  const Dims& size = g.out.size;
  const Int width = std::clamp<Int>(cost::kWindowPixels / g.taps(), 1, size[kWidth]);
  const Int across = ceil_div(size[kWidth], width);
  const Int tasks = g.out.pixels() / size[kWidth] * across;
  const Int each = bytes_for<const std::uint8_t*>(width * g.taps()) + bytes_for<Int>(width) +
                   bytes_for<std::uint8_t>(g.in.channels);
  const auto piece = [=, maximum = simd::byte_loops().maximum](const Launch& launch, Int task,
                                                               int worker) {
    Scratch scratch((launch.scratch + worker * each).as<std::byte>());
    auto** pixels = scratch.take<const std::uint8_t*>(width * g.taps());
    Int* rows = scratch.take<Int>(width);
    auto* padding = scratch.take<std::uint8_t>(g.in.channels);
    std::fill_n(padding, g.in.channels, 0);
    const Int row = task / across;
    const Dims origin{row / size[kHeight] / size[kDepth], row / size[kHeight] % size[kDepth],
                      row % size[kHeight], task % across * width};
    const ConvGeometry tile =
        g.output_tile(origin, {1, 1, 1, std::min(width, size[kWidth] - origin[kWidth])});
    point_at_inputs<std::uint8_t>(tile, g.kernel, launch.in[0].as<const std::uint8_t>(), padding,
                                  pixels);
    list_pixels(tile.out, rows);
    maximum(pixels, g.taps(), tile.out.pixels(), g.in.channels, launch.out.as<std::uint8_t>(),
            rows);
  };
  return {.run =
              [=, threads = request.threads](const Launch& launch) {
                threads.for_each(tasks, std::bind_front(piece, std::cref(launch)));
              },
          .detail = "from uint8",
          .scratch_bytes = each * std::min<Int>(tasks, request.threads.count())};
}

Kernel byte_sum_kernel(const Request& request) {
  const ByteSum& op = *as<ByteSum>(request.node);
  const Extents shape = extents(request.node.inputs[0]);
  const AroundAxis n{around_axis(shape, op.axes.front()).outer, product(permuted(shape, op.axes)),
                     around_axis(shape, op.axes.back()).inner};
  // A cache line of each row at a time.
  constexpr Int kColumns = 64;
  const Int across = ceil_div(n.inner, kColumns);
  const auto run = [=, threads = request.threads,
                    sum = simd::byte_loops().sum](const Launch& launch) {
    threads.for_runs(
        n.outer * across, n.length * std::min(n.inner, kColumns) / 4, [&](Int begin, Int end) {
          for (Int i = begin; i < end; ++i) {
            const Int column = i % across * kColumns;
            sum(launch.in[0].as<const std::uint8_t>() + i / across * n.length * n.inner + column,
                n.length, n.inner, std::min(kColumns, n.inner - column),
                static_cast<std::int32_t>(op.x.zero), static_cast<float>(op.x.scale),
                launch.out.as<float>() + i / across * n.inner + column);
          }
        });
  };
  return {.run = run, .detail = "from uint8"};
}

}  // namespace faltung::cpu
