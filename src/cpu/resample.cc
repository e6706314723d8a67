#include <numeric>

#include "cpu/copy.h"
#include "cpu/kernels.h"
#include "functions/resize.h"

namespace faltung::cpu {

bool suits_resample_grad(const Node& node) {
  return as<ResampleGrad>(node) && node.type.dtype == DType::float32;
}

bool suits_resample(const Node& node) {
  const bool picks_bytes = node.type.dtype == DType::uint8 && node.inputs.size() == 2;
  return as<Resample>(node) && (node.type.dtype == DType::float32 || picks_bytes);
}

bool resamples_rows(const Node& node) {
  const auto* op = as<Resample>(node);
  return op != nullptr && op->axis + 1 < std::ssize(node.type.shape);
}

Kernel resample_kernel(const Request& request) {
  constexpr Int kMostTaps = 4;
  const int axis = as<Resample>(request.node)->axis;
  const Exprs& in = request.node.inputs;
  const AroundAxis n = around_axis(request.shape(), axis);
  const Int size = in[0].shape(axis).value();
  const Int taps = in[1].shape(1).value();
  if (taps > kMostTaps) bug("resample has {} taps", taps);

  // Each position of the axis holds `rows` runs of memory.
  const Placement& placement = request.placement;
  const bool is_compact = placement.pitch == 0 && placement.pitch_of(0) == 0;
  const Int width = is_compact ? n.inner : request.shape().back();
  const Int rows = n.inner / width;
  const Int from_pitch = std::max(width, placement.pitch_of(0));
  const Int to_pitch = std::max(width, placement.pitch);

  if (request.dtype() == DType::uint8) {
    const auto pick = [=](const Launch& launch, Int begin, Int end) {
      for (Int i = begin; i < end; ++i) {
        const Int source = i / n.length * size + launch.in[1].as<const Int>()[i % n.length];
        copy_matrix(launch.in[0].as<const std::uint8_t>() + source * rows * from_pitch,
                    launch.out.as<std::uint8_t>() + i * rows * to_pitch,
                    {rows, from_pitch, to_pitch}, {width, 1, 1});
      }
    };
    return {[=, threads = request.threads](const Launch& launch) {
      threads.for_runs(n.outer * n.length, n.inner / 4 + 32,
                       std::bind_front(pick, std::cref(launch)));
    }};
  }

  const auto positions = [=, blend = simd::blend_loop()](const Launch& launch, Int begin, Int end) {
    const auto* indices = launch.in[1].as<const Int>();
    const float* all_weights = taps > 1 ? launch.in[2].as<const float>() : nullptr;
    const float* x = launch.in[0].as<const float>() + begin / n.length * size * rows * from_pitch;
    float* y = launch.out.as<float>() + begin * rows * to_pitch;
    for (Int i = begin, o = begin % n.length; i < end; ++i, y += rows * to_pitch) {
      const float* weights = taps > 1 ? all_weights + o * taps : nullptr;
      Int starts[kMostTaps] = {};
      for (Int t = 0; t < taps; ++t) starts[t] = indices[o * taps + t] * rows * from_pitch;
      if (n.inner > 1) {
        for (Int row = 0; row < rows; ++row)
          blend(x + row * from_pitch, starts, weights, taps, y + row * to_pitch, width);
      } else {
        float sum = taps > 1 ? x[starts[0]] * weights[0] : x[starts[0]];
        for (Int t = 1; t < taps; ++t) sum += x[starts[t]] * weights[t];
        *y = sum;
      }
      if (++o < n.length) continue;
      o = 0;
      x += size * rows * from_pitch;
    }
  };
  return {[=, threads = request.threads](const Launch& launch) {
    threads.for_runs(n.outer * n.length, n.inner + 8,
                     std::bind_front(positions, std::cref(launch)));
  }};
}

// Each position of dx gathers from those of dy that read it, so no two threads add to one element.
Kernel resample_grad_kernel(const Request& request) {
  const AroundAxis n = around_axis(request.shape(), as<ResampleGrad>(request.node)->axis);
  const Int size = request.node.inputs[1].shape(0).value();
  const Int taps = request.node.inputs[1].shape(1).value();
  const auto run = [=, threads = request.threads,
                    blend = simd::blend_loop()](const Launch& launch) {
    // A counting sort of the taps by the position that they read.
    Scratch scratch(launch.scratch.as<std::byte>());
    Int* bounds = scratch.take<Int>(n.length + 2);
    Int* starts = scratch.take<Int>(size * taps);
    auto* weights = scratch.take<float>(size * taps);
    const std::span<const Int> indices(launch.in[1].as<const Int>(), size * taps);
    std::fill_n(bounds, n.length + 2, 0);
    for (const Int index : indices) ++bounds[index + 2];
    std::partial_sum(bounds, bounds + n.length + 2, bounds);
    for (Int i = 0; i < size * taps; ++i) {
      const Int slot = bounds[indices[i] + 1]++;
      starts[slot] = i / taps * n.inner;
      weights[slot] = launch.in.size() > 2 ? launch.in[2].as<const float>()[i] : 1;
    }
    const Int each = ceil_div(size, n.length) * n.inner + 8;
    threads.for_runs(n.outer * n.length, each, [&](Int begin, Int end) {
      for (Int i = begin; i < end; ++i) {
        const Int first = bounds[i % n.length];
        blend(launch.in[0].as<const float>() + i / n.length * size * n.inner, starts + first,
              weights + first, bounds[i % n.length + 1] - first,
              launch.out.as<float>() + i * n.inner, n.inner);
      }
    });
  };
  return {.run = run,
          .scratch_bytes = bytes_for<Int>(n.length + 2) + bytes_for<Int>(size * taps) +
                           bytes_for<float>(size * taps)};
}

}  // namespace faltung::cpu
