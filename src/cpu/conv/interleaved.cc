// A strided input gradient, or transposed convolution: one dense convolution for each phase of the
// stride. A box computes all its phases, so its input and output stay in the cache between them.
#include <map>

#include "cpu/conv/layouts.h"

namespace faltung::cpu {
namespace {

template <class T>
struct Interleaved {
  struct Part {
    Phase phase;
    std::shared_ptr<const Method<T>> method;
    Int weights;
  };
  Dims stride;
  /// Whether the result has one channel, and the parts' channels are neighbouring phases.
  bool merged;
  std::vector<Part> parts{};

  /// A phase's share of a box.
  Dims size_of(const Part& part, Dims size) const {
    for (int axis = 0; axis <= kWidth; ++axis)
      size[axis] = ceil_div(std::max<Int>(size[axis] - part.phase.position[axis], 0), stride[axis]);
    return size;
  }

  template <class F>
  void for_each_part(const Dims& box, const F& f) const {
    for (const Part& part : parts) {
      if (const Dims size = size_of(part, box); product(size) > 0) f(part, size);
    }
  }

  bool fits(const Dims& box) const {
    bool all = true;
    for_each_part(box, [&](const Part& part, const Dims& size) {
      all = all && part.method->workload.fits(size);
    });
    return all;
  }

  double cycles(const Dims& box, double share) const {
    double total = 0;
    for_each_part(box, [&](const Part& part, const Dims& size) {
      total += part.method->workload.cycles(size, share) + 200;
    });
    return total;
  }

  Int scratch_bytes(const Dims& box) const {
    Int most = 0;
    for_each_part(box, [&](const Part& part, const Dims& size) {
      most = std::max(most, bytes_for<T>(part.phase.conv.slide.out.channels) +
                                part.method->scratch_bytes(size));
    });
    return most;
  }

  void pack(const T* weights, Int block, T* packed) const {
    for (const Part& part : parts) {
      for (Int i = block; i < (merged ? part.method->blocks.count() : block + 1); ++i)
        part.method->pack(weights, i, packed + part.weights);
    }
  }

  void run(const Job<T>& whole) const {
    Dims origin = whole.origin;
    for (int axis = 0; axis <= kWidth; ++axis) origin[axis] /= stride[axis];
    for_each_part(whole.box.out.size, [&](const Part& part, const Dims& size) {
      Job<T> job = whole;
      job.box = part.phase.conv.slide.box(origin, size);
      job.weights += part.weights;
      // The box may be a copy, which lies otherwise than the result.
      Grid& out = job.box.out;
      out.offset = whole.box.out.at(part.phase.position);
      for (int axis = 0; axis <= kWidth; ++axis)
        out.stride[axis] = whole.box.out.stride[axis] * stride[axis];
      out.channel_stride = 1;
      if (merged) job.end_block = part.method->blocks.count();
      if (merged && job.epilogue.bias != nullptr) {
        T* bias = job.scratch.template take<T>(out.channels);
        std::fill_n(bias, out.channels, *std::exchange(job.epilogue.bias, bias));
      }
      part.method->run(job);
    });
  }
};

}  // namespace

template <class T>
Method<T> interleaved(const DenseConv& forward, const std::vector<Phase>& phases,
                      const Maker<T>& make) {
  const auto self = std::make_shared<Interleaved<T>>(
      Interleaved<T>{forward.slide.stride, forward.slide.in.channels == 1});
  Int packed_size = 0;
  // A stride far beyond the kernel leaves most phases without taps, and those are all alike.
  std::map<Int, std::shared_ptr<const Method<T>>> idle;
  for (const Phase& phase : phases) {
    const Slide& slide = phase.conv.slide;
    std::shared_ptr<const Method<T>> own;
    auto& method = slide.taps() == 0 ? idle[slide.out.channels] : own;
    if (!method) method = std::make_shared<const Method<T>>(with_staging(slide, make(phase.conv)));
    self->parts.push_back({phase, method, packed_size});
    packed_size += round_up(method->packed_size, 16);
  }
  const Method<T>& first = *self->parts[0].method;
  return {.algorithm = first.algorithm,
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

template Method<float> interleaved(const DenseConv&, const std::vector<Phase>&,
                                   const Maker<float>&);
template Method<double> interleaved(const DenseConv&, const std::vector<Phase>&,
                                    const Maker<double>&);

}  // namespace faltung::cpu
