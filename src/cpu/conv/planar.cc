// Direct convolution with pixels in the lanes, for groups with too few output channels to fill a
// vector. A group's input is copied into padded planes, one for each channel and each phase of the
// stride, so that every tap reads neighbouring outputs' pixels side by side.
#include <cstring>

#include "cpu/conv/weight_grad.h"

namespace faltung::cpu {
namespace {

/// Both the packed weights and their gradient's sum are (group, output, input, tap).
template <class T>
class Planar {
  static constexpr Int kSpare = simd::Planes<T>::kSpare;

 public:
  explicit Planar(const DenseConv& conv)
      : conv_(conv),
        terms_(conv.filter.inputs * conv.geometry.taps()),
        // Enough terms for a product to run at speed, and whole cache lines of a channels-last
        // input.
        chunk_(std::min(conv.filter.inputs,
                        std::max<Int>(conv.geometry.in.channel_stride == 1 ? 16 : 1,
                                      128 / std::max<Int>(conv.geometry.taps(), 1)))) {
    const ConvGeometry& s = conv.geometry;
    for (int axis = 0; axis <= kWidth; ++axis) {
      // The taps' offsets repeat modulo the stride, so tap t lies in phase t % phases.
      phases_[axis] =
          std::min(s.kernel[axis], s.stride[axis] / std::gcd(s.stride[axis], s.dilation[axis]));
      reach_[axis] = std::max<Int>(s.span(axis) - 1, 0) / s.stride[axis];
    }
  }

  ChannelBlocks blocks() const {
    return {conv_.filter.groups, conv_.filter.outputs, conv_.filter.outputs};
  }
  Int weights_size() const { return conv_.filter.groups * conv_.filter.outputs * terms_; }

  Int scratch_bytes(const Dims& size) const {
    Scratch scratch;
    take_buffers(scratch, size);
    return scratch.used();
  }

  bool fits(const Dims& size) const {
    // Channels-last groups share cache lines, which should last from one group to the next.
    const ConvGeometry& s = conv_.geometry;
    const Int shared =
        s.in.channel_stride == 1 ? s.in.channels * product(phases_) + s.out.channels : 0;
    const Int limit =
        product(size) <= 8 * lanes_ ? cost::kSmallTileCopy * l2_bytes() : l2_bytes() / 2;
    return product(size) <= cost::kPlanarPixels &&
           std::max(scratch_bytes(size), bytes_for<T>(product(size) * shared)) <= limit;
  }

  double cycles(const Dims& size, double share) const {
    const Filter& f = conv_.filter;
    const Grid in = planes(size);
    const Grid out = results(size);
    const auto copy = [](const Grid& grid, const Grid& other, Int step, Int planes) {
      const bool in_runs = other.stride[kWidth] * step == 1;
      const Int rows = grid.pixels() / grid.size[kWidth];
      return static_cast<double>(rows * planes) *
             (static_cast<double>(grid.size[kWidth] * grid.channels) *
                  (in_runs ? cost::kElementInRun : 1) +
              cost::kRunStart + static_cast<double>(in_runs ? cost::kPlaneRow * grid.channels : 0));
    };
    const double per_term =
        std::max(cost::kPlanarTerm * static_cast<double>(f.outputs), cost::kPlanarLoad);
    const auto vectors = static_cast<double>(round_up(vector_count(size), 4));
    return share * static_cast<double>(f.groups) *
               (vectors *
                    static_cast<double>(terms_ +
                                        cost::kTermsPerChunk * ceil_div(f.inputs, chunk_)) *
                    per_term +
                copy(in, conv_.geometry.in, conv_.geometry.stride[kWidth],
                     product(phases_) * ceil_div(f.inputs, chunk_)) +
                copy(out, conv_.geometry.out, 1, 1)) +
           static_cast<double>(cost::kTermOffset * chunk_ * conv_.geometry.taps());
  }

  /// Calls f(packed, plain) with the offsets of each of a group's weights.
  template <class F>
  void for_each_weight(Int group, const F& f) const {
    const Filter& w = conv_.filter;
    Int packed = group * w.outputs * terms_;
    for (Int i = 0; i < w.outputs * w.inputs; ++i) {
      const Int filter = w.offset + group * w.group_stride + i / w.inputs * w.output_stride +
                         i % w.inputs * w.input_stride;
      for_each_point(conv_.geometry.kernel,
                     [&](const Dims& tap) { f(packed++, filter + dot(tap, w.tap_stride)); });
    }
  }

  void run(Job<T> job) const {
    const Int outputs = conv_.filter.outputs;
    const Buffers b = prepare(job);
    for (Int m = 0; m < outputs; ++m) b.rows[m] = m * b.out.channel_stride;
    for (Int group = job.first_block; group < job.end_block; ++group) {
      const Grid target = of_group(job.output_tile.out, group);
      simd::Epilogue<T> epilogue = job.epilogue.shifted(0, group * outputs);
      if (epilogue.addend != nullptr)
        copy_channels(std::exchange(epilogue.addend, b.results), target, b.results, b.out, 0,
                      outputs);
      for_each_chunk(job, b, group, [&](const simd::Planes<T>& x, Int term) {
        products_.gemm(job.weights + group * outputs * terms_ + term, outputs, terms_, x,
                       simd::Output<T>{b.results, b.rows, epilogue}.for_part(
                           term == 0, term + x.term_count == terms_));
      });
      copy_channels(b.results, b.out, job.y, target, 0, outputs);
    }
  }

  void add_gradient(Job<T> job) const {
    const Int outputs = conv_.filter.outputs;
    const Buffers b = prepare(job);
    std::fill_n(b.results, (outputs + 1) * b.out.channel_stride, T{0});
    T* mask = b.results + outputs * b.out.channel_stride;
    for_each_row(b.out.size, [&](const Dims& row) {
      std::memset(mask + b.out.at(row), 0xff, b.out.size[kWidth] * sizeof(T));
    });
    for (Int group = job.first_block; group < job.end_block; ++group) {
      copy_channels(job.weights, of_group(job.output_tile.out, group), b.results, b.out, 0,
                    outputs);
      for (Int m = 0; m < outputs; ++m) b.rows[m] = (group * outputs + m) * terms_;
      for_each_chunk(job, b, group, [&](const simd::Planes<T>& x, Int term) {
        products_.dot(b.results, outputs, b.out.channel_stride, x, mask,
                      simd::Output<T>{job.y, b.rows, job.epilogue}.from_column(term));
      });
    }
  }

 private:
  struct Buffers {
    Grid in, out;
    T *planes, *results;
    Int *terms, *vectors, *rows;
  };

  /// The channels of one phase.
  Grid planes(Dims size) const {
    for (int axis = 0; axis <= kWidth; ++axis) size[axis] += reach_[axis];
    Grid grid = Grid::compact(size, 1);
    grid.channels = chunk_;
    grid.channel_stride = odd_lines(grid.pixels());
    return grid;
  }

  Int vector_count(const Dims& size) const {
    return product(size) / size[kWidth] * ceil_div(size[kWidth], lanes_);
  }

  /// A group's outputs, with rows of whole vectors.
  Grid results(const Dims& size) const {
    const Grid wide = Grid::compact({size[0], size[1], size[2], round_up(size[kWidth], lanes_)}, 1);
    return {size, wide.stride, conv_.filter.outputs, odd_lines(wide.pixels() + kSpare * lanes_)};
  }

  Grid of_group(Grid out, Int group) const {
    out.offset += group * conv_.filter.outputs * out.channel_stride;
    return out;
  }

  Buffers take_buffers(Scratch& scratch, const Dims& size) const {
    const Grid in = planes(size);
    const Grid out = results(size);
    return {in,
            out,
            scratch.take<T>(product(phases_) * in.channels * in.channel_stride + lanes_),
            scratch.take<T>((out.channels + 1) * out.channel_stride),
            scratch.take<Int>(chunk_ * conv_.geometry.taps() + kSpare),
            scratch.take<Int>(vector_count(size) + kSpare),
            scratch.take<Int>(out.channels)};
  }

  /// Takes the job's buffers, fills the lists, and writes the padding that all groups share.
  Buffers prepare(Job<T>& job) const {
    const ConvGeometry& s = conv_.geometry;
    const Dims& size = job.output_tile.out.size;
    Buffers b = take_buffers(job.scratch, size);
    const Int phase_size = b.in.channels * b.in.channel_stride;
    std::fill_n(b.planes, product(phases_) * phase_size + lanes_, T{0});
    const Dims phase_step = Grid::compact(phases_, phase_size).stride;
    Int* next = b.terms;
    for_each_point(s.kernel, [&](const Dims& tap) {
      *next = 0;
      for (int axis = 0; axis <= kWidth; ++axis) {
        const Int shift = tap[axis] * s.dilation[axis];
        *next += s.stride[axis] == 1 ? shift * b.in.stride[axis]
                                     : tap[axis] % phases_[axis] * phase_step[axis] +
                                           shift / s.stride[axis] * b.in.stride[axis];
      }
      ++next;
    });
    for (const Int taps = s.taps(); next < b.terms + chunk_ * taps; ++next)
      *next = next[-taps] + b.in.channel_stride;
    std::fill_n(next, kSpare, 0);
    next = b.vectors;
    for_each_row(size, [&](const Dims& row) {
      for (Int i = 0; i < size[kWidth]; i += lanes_) *next++ = b.in.at(row) + i;
    });
    std::fill_n(next, kSpare, 0);

    return b;
  }

  /// Copies a group's input a chunk at a time, and calls f(planes, first_term) for each.
  template <class F>
  void for_each_chunk(const Job<T>& job, const Buffers& b, Int group, const F& f) const {
    const Int inputs = conv_.filter.inputs;
    const Int taps = conv_.geometry.taps();
    for (Int first = 0; first < (taps > 0 ? inputs : 1); first += chunk_) {
      const Int channels = std::min(chunk_, inputs - first);
      stage(job, b, group * inputs + first, channels);
      f({b.planes, b.terms, b.vectors, channels * taps, vector_count(b.out.size)}, first * taps);
    }
  }

  void stage(const Job<T>& job, const Buffers& b, Int first, Int channels) const {
    const ConvGeometry& output_tile = job.output_tile;
    T* to = b.planes;
    for_each_point(phases_, [&](const Dims& phase) {
      Grid source = output_tile.in;
      Grid target = b.in;
      source.offset += first * source.channel_stride;
      for (int axis = 0; axis <= kWidth; ++axis) {
        const Int step = output_tile.stride[axis];
        const Int start =
            phase[axis] * output_tile.dilation[axis] % step - output_tile.before[axis];
        const auto reaching = [&](Int i) {
          return std::clamp<Int>(-floor_div(start - i, step), 0, b.in.size[axis]);
        };
        // In a band, the input beyond the output tile's span is not in memory.
        const Int spanned = (output_tile.out.size[axis] - 1) * step + output_tile.span(axis) -
                            output_tile.before[axis];
        source.size[axis] =
            reaching(std::clamp<Int>(spanned, 0, output_tile.in.size[axis])) - reaching(0);
        if (source.size[axis] == 0) continue;
        source.offset += (start + reaching(0) * step) * source.stride[axis];
        source.stride[axis] *= step;
        target.offset += reaching(0) * target.stride[axis];
      }
      if (source.pixels() > 0) copy_channels(job.x, source, to, target, 0, channels);
      to += target.channels * target.channel_stride;
    });
  }

  DenseConv conv_;
  simd::PlanarProducts<T> products_ = simd::planar_products<T>();
  Int lanes_ = simd::gemm_config<T>().lanes;
  Int terms_;
  /// The input channels that are copied at a time.
  Int chunk_;
  Dims phases_{}, reach_{};
};

template <class T>
Workload workload_of(const std::shared_ptr<const Planar<T>>& self) {
  return {.fits = std::bind_front(&Planar<T>::fits, self),
          .cycles = std::bind_front(&Planar<T>::cycles, self)};
}

}  // namespace

bool suits_planar(const DenseConv& conv) {
  // A wide dilation would make planes of pixels that nothing reads.
  double spanned = 1;
  for (int axis = 0; axis <= kWidth; ++axis)
    spanned *= static_cast<double>(conv.geometry.span(axis));
  return conv.filter.outputs < simd::gemm_config<float>().panel_width &&
         spanned <= 64 * static_cast<double>(conv.geometry.taps());
}

template <class T>
ConvAlgorithm<T> planar(const DenseConv& conv) {
  const auto self = std::make_shared<const Planar<T>>(conv);
  return {.kind = Algorithm::direct,
          .detail = "planar",
          .blocks = self->blocks(),
          .workload = workload_of(self),
          .any_layout = true,
          .packed_size = self->weights_size(),
          .pack =
              [self](const T* w, Int group, T* packed) {
                self->for_each_weight(group, [&](Int to, Int from) { packed[to] = w[from]; });
              },
          .scratch_bytes = std::bind_front(&Planar<T>::scratch_bytes, self),
          .run = std::bind_front(&Planar<T>::run, self)};
}

template <class T>
WeightGradAlgorithm<T> planar_grad(const DenseConv& conv) {
  const auto self = std::make_shared<const Planar<T>>(conv);
  Workload workload = workload_of(self);
  workload.cycles = [self](const Dims& size, double share) {
    return cost::kMasking * self->cycles(size, share) +
           static_cast<double>(cost::kLaneSum * self->weights_size());
  };
  return {.kind = Algorithm::direct,
          .detail = "planar",
          .blocks = self->blocks(),
          .workload = workload,
          .sum_size = self->weights_size(),
          .scratch_bytes = std::bind_front(&Planar<T>::scratch_bytes, self),
          .add = std::bind_front(&Planar<T>::add_gradient, self),
          .store = [self](const T* sum, Int group, T* dw) {
            self->for_each_weight(group, [&](Int from, Int to) { dw[to] = sum[from]; });
          }};
}

template ConvAlgorithm<float> planar(const DenseConv&);
template ConvAlgorithm<double> planar(const DenseConv&);
template WeightGradAlgorithm<float> planar_grad(const DenseConv&);
template WeightGradAlgorithm<double> planar_grad(const DenseConv&);

}  // namespace faltung::cpu
