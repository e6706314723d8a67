// A strided input gradient, or transposed convolution: one dense convolution for each phase of the
// stride. An output tile computes all its phases, so its input and output stay in the cache between
// them.
#include <map>

#include "cpu/conv/layouts.h"

namespace faltung::cpu {
namespace {

template <class T>
struct Interleaved {
  struct Part {
    Phase phase;
    std::shared_ptr<const ConvAlgorithm<T>> algorithm;
    Int weights;
  };
  Dims stride;
  /// Whether the result has one channel, and the parts' channels are neighbouring phases.
  bool merged;
  std::vector<Part> parts{};

  /// A phase's share of an output tile.
  Dims size_of(const Part& part, Dims size) const {
    for (int axis = 0; axis <= kWidth; ++axis)
      size[axis] = ceil_div(std::max<Int>(size[axis] - part.phase.position[axis], 0), stride[axis]);
    return size;
  }

  template <class F>
  void for_each_part(const Dims& output_tile, const F& f) const {
    for (const Part& part : parts) {
      if (const Dims size = size_of(part, output_tile); product(size) > 0) f(part, size);
    }
  }

  bool fits(const Dims& output_tile) const {
    bool all = true;
    for_each_part(output_tile, [&](const Part& part, const Dims& size) {
      all = all && part.algorithm->workload.fits(size);
    });
    return all;
  }

  double cycles(const Dims& output_tile, double share) const {
    double total = 0;
    for_each_part(output_tile, [&](const Part& part, const Dims& size) {
      total += part.algorithm->workload.cycles(size, share) + cost::kPhase;
    });
    return total;
  }

  Int scratch_bytes(const Dims& output_tile) const {
    Int most = 0;
    for_each_part(output_tile, [&](const Part& part, const Dims& size) {
      most = std::max(most, bytes_for<T>(part.phase.conv.geometry.out.channels) +
                                part.algorithm->scratch_bytes(size));
    });
    return most;
  }

  void pack(const T* weights, Int block, T* packed) const {
    for (const Part& part : parts) {
      for (Int i = block; i < (merged ? part.algorithm->blocks.count() : block + 1); ++i)
        part.algorithm->pack(weights, i, packed + part.weights);
    }
  }

  void run(const Job<T>& whole) const {
    Dims origin = whole.origin;
    for (int axis = 0; axis <= kWidth; ++axis) origin[axis] /= stride[axis];
    for_each_part(whole.output_tile.out.size, [&](const Part& part, const Dims& size) {
      Job<T> job = whole;
      job.output_tile = part.phase.conv.geometry.output_tile(origin, size);
      job.weights += part.weights;
      // The output tile may be a copy, which lies otherwise than the result.
      Grid& out = job.output_tile.out;
      out.offset = whole.output_tile.out.at(part.phase.position);
      for (int axis = 0; axis <= kWidth; ++axis)
        out.stride[axis] = whole.output_tile.out.stride[axis] * stride[axis];
      out.channel_stride = 1;
      if (merged) job.end_block = part.algorithm->blocks.count();
      if (merged && job.epilogue.bias != nullptr) {
        T* bias = job.scratch.template take<T>(out.channels);
        std::fill_n(bias, out.channels, *std::exchange(job.epilogue.bias, bias));
      }
      part.algorithm->run(job);
    });
  }
};

}  // namespace

template <class T>
ConvAlgorithm<T> interleaved(const DenseConv& forward, const std::vector<Phase>& phases,
                             const Maker<T>& make) {
  const auto self = std::make_shared<Interleaved<T>>(
      Interleaved<T>{forward.geometry.stride, forward.geometry.in.channels == 1});
  Int packed_size = 0;
  // A stride far beyond the kernel leaves most phases without taps, and those are all alike.
  std::map<Int, std::shared_ptr<const ConvAlgorithm<T>>> idle;
  for (const Phase& phase : phases) {
    const ConvGeometry& geometry = phase.conv.geometry;
    std::shared_ptr<const ConvAlgorithm<T>> own;
    auto& algorithm = geometry.taps() == 0 ? idle[geometry.out.channels] : own;
    if (!algorithm)
      algorithm =
          std::make_shared<const ConvAlgorithm<T>>(with_staging(geometry, make(phase.conv)));
    self->parts.push_back({phase, algorithm, packed_size});
    packed_size += round_up(algorithm->packed_size, 16);
  }
  const ConvAlgorithm<T>& first = *self->parts[0].algorithm;
  return {.kind = first.kind,
          .detail = text("{}, {} phases", first.detail, phases.size()),
          .blocks = self->merged ? ChannelBlocks{1, 1, 1} : first.blocks,
          .workload = {.granule = self->stride,
                       .fits = std::bind_front(&Interleaved<T>::fits, self),
                       .cycles = std::bind_front(&Interleaved<T>::cycles, self)},
          .packed_size = packed_size,
          .pack = std::bind_front(&Interleaved<T>::pack, self),
          .scratch_bytes = std::bind_front(&Interleaved<T>::scratch_bytes, self),
          .run = std::bind_front(&Interleaved<T>::run, self)};
}

template ConvAlgorithm<float> interleaved(const DenseConv&, const std::vector<Phase>&,
                                          const Maker<float>&);
template ConvAlgorithm<double> interleaved(const DenseConv&, const std::vector<Phase>&,
                                           const Maker<double>&);

}  // namespace faltung::cpu
